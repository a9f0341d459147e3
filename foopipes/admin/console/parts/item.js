import { h } from "../lib/dom.js";
import { localTime, runName } from "../lib/format.js";
import { link } from "../lib/route.js";
import { json } from "./code.js";
import { stepName } from "./steps.js";

/** An item as it left a step. One from a tap also has its time and its run. */
export function itemEntry(item, key) {
  const summary = h(
    "summary.clipped",
    item.time && h("code.muted", localTime(item.time).slice(11)),
    h("span.badge.info", `${stepName(item.address)}: ${item.task}`),
    h("code", item.data),
  );
  const run = item.runId && h("a", { href: link("runs", item.runId) }, `Run ${runName(item.runId)}`);
  const remarks = h("span.muted", item.binary && " · bytes", item.truncated && " · cut short");
  const content = json(`{"data":${item.data},"metadata":${item.metadata}}`);
  return h("li", { key }, h("details", summary, content, h("p", run, remarks)));
}
