// Opens the view that the address names, and draws the page whenever something has changed.
//
// A view is a function of `{ id, signal, daemon }` that returns how to draw it, given the daemon and the filters.
// The signal ends its polling when it is left.

import { loadDaemon } from "./lib/daemon.js";
import { h, render } from "./lib/dom.js";
import { Poller } from "./lib/live.js";
import { keepPlace, notePlace } from "./lib/places.js";
import { currentRoute } from "./lib/route.js";
import { takeTokenFromAddress, token } from "./lib/session.js";
import { applyTheme } from "./lib/theme.js";
import { empty, loading } from "./parts/basics.js";
import { bar, notices, SECTIONS } from "./parts/shell.js";
import { deadLetterView } from "./views/dead-letter.js";
import { deadLettersView } from "./views/dead-letters.js";
import { flowView } from "./views/flow.js";
import { pipelineView } from "./views/pipeline.js";
import { pipelinesView } from "./views/pipelines.js";
import { runView } from "./views/run.js";
import { runsView } from "./views/runs.js";
import { signInPage } from "./views/sign-in.js";
import { traceView } from "./views/trace.js";

const VIEWS = new Map([
  ["flow", { all: flowView }],
  ["pipelines", { all: pipelinesView, one: pipelineView }],
  ["runs", { all: runsView, one: runView }],
  ["trace", { all: traceView }],
  ["dead-letters", { all: deadLettersView, one: deadLetterView }],
]);
const unknownView = () => () => empty("search", "There is no such page", "Choose a view above.");

const app = document.getElementById("app");
let session = null;
let view = null;

function draw() {
  notePlace();
  if (session?.token !== token()) changeSession();
  if (!session.token) {
    document.title = "Sign in · Foopipes";
    return render(app, signInPage());
  }
  const { section, id, filters } = currentRoute();
  const { value: daemon, error } = session.daemon;
  const key = `${section}/${id}`;
  const moved = view && view.key !== key;
  if (daemon && view?.key !== key) openView(key, section, id);
  const content = daemon ? view.draw(daemon, filters) : !error && loading();
  render(app, bar(section, session.daemon), notices(session.daemon), h("main.stack", { key, tabindex: -1 }, content));
  document.title = [id && app.querySelector("h1")?.textContent, SECTIONS[section], "Foopipes"]
    .filter(Boolean)
    .join(" · ");
  if (moved) {
    closeDialog();
    app.querySelector("main").focus({ preventScroll: true });
  }
  keepPlace({ moved });
}

function changeSession() {
  session?.controller.abort();
  view?.controller.abort();
  view = null;
  closeDialog();
  const controller = new AbortController();
  session = { controller, token: token(), daemon: token() && new Poller(loadDaemon, controller.signal) };
}

function openView(key, section, id) {
  view?.controller.abort();
  const controller = new AbortController();
  const open = VIEWS.get(section)?.[id ? "one" : "all"] ?? unknownView;
  view = { key, controller, draw: open({ id, signal: controller.signal, daemon: session.daemon }) };
}

const closeDialog = () => document.querySelector("dialog")?.close();

function followAddress() {
  takeTokenFromAddress();
  draw();
}

function focusSearchOnSlash(event) {
  const box = app.querySelector("input[type=search]");
  if (event.key !== "/" || !box || event.target.closest("input:not([type=checkbox]), dialog")) return;
  event.preventDefault();
  box.focus();
}

addEventListener("hashchange", followAddress);
addEventListener("redraw", draw);
addEventListener("resize", draw);
addEventListener("keydown", focusSearchOnSlash);
applyTheme();
followAddress();
