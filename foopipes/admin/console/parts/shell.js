// The bar above every view, and the notices about the daemon as a whole.

import { h } from "../lib/dom.js";
import { compact, localTime } from "../lib/format.js";
import { redraw } from "../lib/live.js";
import { link } from "../lib/route.js";
import { signOut } from "../lib/session.js";
import { switchTheme } from "../lib/theme.js";
import { badge, button, iconButton, notice, sentence } from "./basics.js";
import { leftBehind } from "./left-behind.js";
import { publish } from "./send.js";

export const SECTIONS = {
  flow: "Flow",
  pipelines: "Pipelines",
  runs: "Runs",
  trace: "Trace",
  "dead-letters": "Dead letters",
};

export const brand = () =>
  h("div.row.brand", h("img", { src: "console/icon.svg", alt: "", width: 24, height: 24 }), "Foopipes");

export function bar(section, { value: daemon, error }) {
  const dead = daemon?.stats.deadLetters;
  const tabs = Object.entries(SECTIONS).map(([name, title]) => {
    const waiting = name === "dead-letters" && dead > 0 && h("span.badge.bad", compact(dead));
    return h("a.tab", { href: link(name), "aria-current": name === section ? "page" : null }, title, waiting);
  });
  const leave = () => {
    signOut({ refused: false });
    redraw();
  };
  return h(
    "header.bar",
    h("button.button.skip", { onclick: () => document.querySelector("main").focus() }, "Skip to content"),
    brand(),
    h("nav", { "aria-label": "Views" }, tabs),
    h(
      "div.row.push",
      readiness(daemon?.status, error),
      button("Publish", () => publish(daemon), { sign: "send", off: !daemon }),
      iconButton("theme", "Switch between light and dark", switchTheme),
      iconButton("exit", "Sign out", leave),
    ),
  );
}

function readiness(status, error) {
  if (error) return badge("bad", "Offline");
  if (!status) return badge("muted", "Connecting");
  const title = `Foopipes ${status.version}, started ${localTime(status.startedAt)}\n${status.config}`;
  const isRefused = status.reloadProblems.length > 0;
  const waits = status.outages.length > 0 && badge("warn", "Outage");
  const state = status.ready ? waits || (!isRefused && badge("good", "Ready")) : badge("warn", "Not ready");
  return h("span.row", { title, onclick: () => scrollTo(0, 0) }, isRefused && badge("bad", "Edit refused"), state);
}

export function notices({ value: daemon, error }) {
  const content = error ? offline(daemon, error) : daemon && [troubles(daemon.status), leftBehind(daemon)];
  return h("div.notices", { role: "status" }, content);
}

function offline(daemon, error) {
  const stale = daemon && ` What you see is from ${localTime(daemon.stats.time)}.`;
  return notice(
    "bad",
    "The daemon cannot be reached",
    error.status > 0 && `${sentence(error.message)} `,
    "The console keeps trying.",
    stale,
  );
}

function troubles({ ready, problems, outages, reloadProblems, brokenPipelines }) {
  const byName = (reasons) => Object.entries(reasons).map(([name, reason]) => `${name}: ${reason}`);
  const lines = (texts) => h("pre", texts.join("\n"));
  const [waiting, broken] = [byName(problems), byName(brokenPipelines)];
  return [
    reloadProblems.length > 0 &&
      notice(
        "bad",
        "The last edit of the config was refused. The version before it is still running.",
        lines(reloadProblems),
      ),
    !ready &&
      notice("warn", "The daemon is not ready", waiting.length ? lines(waiting) : "It is starting or stopping."),
    ...outages.map(({ origin, reason }) => notice("warn", `${origin} is down, and its work waits`, lines([reason]))),
    broken.length > 0 && notice("warn", "Pipelines that were made through the API do not load", lines(broken)),
  ];
}
