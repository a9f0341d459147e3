import { sum } from "../lib/daemon.js";
import { h } from "../lib/dom.js";
import { duration, localTime } from "../lib/format.js";
import { badge, card, tally } from "./basics.js";
import { table } from "./table.js";

/** `do.0.else.1` as people count: `do 1 › else 2`. */
export function stepName(address) {
  return address.replace(/\.(\d+)(\.)?/g, (_, number, more) => ` ${Number(number) + 1}${more ? " › " : ""}`);
}

/** The steps of a pipeline or of a run. A run's include those of the pipelines that it called. */
export function steps(rows, pipeline, { remark, source, waitingAt } = {}) {
  if (!rows.length) return null;
  const seconds = sum(rows.map((step) => step.seconds));
  const share = (step) => h("span.share", { style: { "--share": `${(100 * step.seconds) / (seconds || 1)}%` } });
  const isCurrent = (step) => step.pipeline === waitingAt?.pipeline && step.address === waitingAt.address;
  const spent = (step) =>
    isCurrent(step)
      ? badge("info", `here since ${localTime(waitingAt.since).slice(11)}`)
      : [step.in ? duration(step.seconds) : tally(null), share(step)];
  const columns = [
    ["Step", (step) => h("span.muted", step.pipeline !== pipeline && `${step.pipeline} › `, stepName(step.address))],
    ["Task", (step) => h("code", { class: step.failed && "bad" }, step.task)],
    ["Line", (step) => [h("code.muted", step.position), source && h("code.excerpt", textOf(step, source))], "wide"],
    ["In", (step) => tally(step.in), "number"],
    ["Out", (step) => tally(step.out), "number"],
    ["Skipped", (step) => tally(step.skipped), "number"],
    ["Failed", (step) => tally(step.failed, "bad"), "number"],
    ["Each", (step) => (step.in && !isCurrent(step) ? duration(step.seconds / step.in) : tally(null)), "number"],
    ["Time spent", spent, "number"],
  ];
  return card("Steps", remark && h("span.muted", remark), table(columns, rows, { key: (step) => rows.indexOf(step) }));
}

function textOf({ address }, { steps, lines, firstLine }) {
  const line = steps.find((step) => step.address === address)?.line;
  return lines[line - firstLine]?.replace(/^\s*(- )?/, "");
}
