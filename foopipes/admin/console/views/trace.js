// What happened to one order: its runs as a tree, with their dead letters and what still waits.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { letterName, localTime, plural, runName } from "../lib/format.js";
import { Poller } from "../lib/live.js";
import { currentRoute, link } from "../lib/route.js";
import { badge, empty, heading, loaded, pipelineLink } from "../parts/basics.js";
import { runBadge } from "../parts/state.js";
import { searchBox } from "../parts/table.js";
import { outcome, took } from "./runs.js";

const DEEPEST_INDENT = 12;
const STATES = {
  waiting: ["warn", "waiting", "in the backlog of"],
  paused: ["warn", "paused", "in the backlog of"],
  deferred: ["muted", "deferred", "for"],
  gathering: ["warn", "waiting", "in a batch or join of"],
  counted: ["good", "counted", "in a window of"],
  published: ["good", "published", "and no pipeline here subscribes"],
  unknown: ["muted", "no record", "of its run in"],
};

export function traceView({ signal }) {
  const poller = new Poller(load, signal);

  async function load() {
    const key = currentRoute().filters.q?.trim();
    return key ? { key, ...(await get("traces", { key })) } : {};
  }

  return (daemon, filters) => {
    const box = searchBox("Trace", filters, "An order number, or the id of a trace, run or dead letter");
    const content = loaded(poller, (trace) => tree(trace, daemon));
    return [heading("Trace"), h("section.card", h("header.row", box), content)];
  };
}

function tree({ key, runs, letters, messages, truncated }, daemon) {
  if (!key) return empty("search", "Follow one order", "A pipeline gives its runs a key with “correlate”.");
  if (!runs.length && !messages.length) return empty("search", `No run is known for ${key}`, "The key must be whole.");
  const known = new Set(runs.map((run) => run.id));
  const entries = [
    ...letters.map((letter) => ({ parent: letter.runId, content: letterLine(letter) })),
    ...runs.map((run) => ({ id: run.id, parent: run.parentRunId, content: runLine(run, daemon) })),
    ...messages.map((message) => ({ parent: message.runId, content: messageLine(message, daemon) })),
  ];
  const below = Map.groupBy(entries, ({ parent }) => (known.has(parent) ? parent : null));
  const branch = (parent, depth) =>
    (below.get(parent) ?? []).flatMap(({ id, content }) => [
      h("li.row", { "aria-level": depth + 1, style: { "--depth": Math.min(depth, DEEPEST_INDENT) } }, content),
      ...(id ? branch(id, depth + 1) : []),
    ]);
  const remark = truncated ? `Only the newest ${plural(runs.length, "run")}.` : plural(runs.length, "run");
  return [h("ol.tree", branch(null, 0)), h("footer.row.muted", remark)];
}

function runLine(run, daemon) {
  return [
    runBadge(run),
    h("strong", pipelineLink(run.pipeline, daemon)),
    h("a", { href: link("runs", run.id) }, h("code", runName(run.id))),
    outcome(run),
    run.correlation.length > 1 && h("span.muted", `shared by ${plural(run.correlation.length, "key")}`),
    h("span.muted.push", run.startedAt && localTime(run.startedAt), took(run) && ` · ${took(run)}`),
  ];
}

function letterLine({ id, waits, replayed, error }) {
  const name = h("code", letterName(id));
  const gone = replayed ? "was replayed" : "was dropped, or its replay is not on record";
  if (!waits) return [badge("muted", "dead letter"), name, h("span.muted", gone)];
  return [badge("bad", "dead letter"), h("a", { href: link("dead-letters", id) }, name), h("span", error)];
}

function messageLine({ state, topic, pipeline, time, due }, daemon) {
  const [tone, word, place] = STATES[state];
  return [
    badge(tone, word),
    h("span", `${topic}, ${pipeline || state === "published" ? place : ""} `, pipeline && pipelineLink(pipeline, daemon)),
    h("span.muted.push", state === "deferred" ? `until ${localTime(due)}` : localTime(time)),
  ];
}
