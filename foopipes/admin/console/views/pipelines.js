import { sum } from "../lib/daemon.js";
import { h } from "../lib/dom.js";
import { duration, rate, span } from "../lib/format.js";
import { link } from "../lib/route.js";
import { empty, heading, pipelineLink, tally } from "../parts/basics.js";
import { sparkline } from "../parts/figures.js";
import { pipelineBadge } from "../parts/state.js";
import { searchBox, table } from "../parts/table.js";

export function pipelinesView() {
  return (daemon, filters) => {
    const text = filters.q?.trim().toLowerCase() ?? "";
    const left = new Map(daemon.stats.leftBehind.map((queue) => [queue.pipeline, queue]));
    const rows = [...daemon.names]
      .map(([id, name]) => ({ id, name, queue: left.get(id), ...daemon.pipelines.get(id) }))
      .filter(({ id, name }) => `${id} ${name}`.toLowerCase().includes(text));
    const list = rows.length
      ? table(columns(daemon), rows, { href: ({ id }) => link("pipelines", id) })
      : empty("pipeline", text ? "No pipeline matches" : "No pipelines yet");
    return [heading("Pipelines"), h("section.card", h("header.row", searchBox("Find a pipeline", filters)), list)];
  };
}

function meanTime({ seconds, runs = {} }) {
  const finished = sum(Object.values(runs));
  return finished ? duration(seconds / finished) : tally(null);
}

const columns = (daemon) => [
  ["Pipeline", ({ id }) => pipelineLink(id, daemon), "wide"],
  ["State", ({ id }) => pipelineBadge(id, daemon)],
  ["Last minute", ({ trend = [] }) => sparkline(trend), "trend"],
  ["Runs", (row) => (row.rate ? rate(row.rate) : tally(null)), "number"],
  ["Running", ({ running }) => tally(running), "number"],
  ["Backlog", ({ queue }) => tally(queue?.backlog), "number"],
  ["Deferred", ({ queue }) => tally(queue?.deferred), "number"],
  ["Oldest", ({ queue }) => (queue?.oldestAge >= 1 ? span(queue.oldestAge) : tally(null)), "number"],
  ["Mean time", meanTime, "number"],
  ["Completed", ({ ended }) => tally(ended?.completed), "number"],
  [
    "Failed",
    ({ id, ended }) => tally(ended?.failed, "bad", link("runs", "", { pipeline: id, status: "failed" })),
    "number",
  ],
  [
    "Dead letters",
    ({ id, deadLetters }) => tally(deadLetters, "bad", link("dead-letters", "", { pipeline: id })),
    "number",
  ],
];
