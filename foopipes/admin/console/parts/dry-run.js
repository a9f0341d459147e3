// What a dry run did: the items that left each step, and the writes that it left undone.

import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { notice } from "./basics.js";
import { failure } from "./failure.js";
import { itemEntry } from "./item.js";

export function dryRunResult({ run, stepOutputs, effects, hasCode }) {
  const effect = ({ action, data }) => h("li.clipped", `Would ${action} `, h("code.muted", data));
  return h(
    "section.stack",
    { "aria-label": "Dry run" },
    run.error ? failure(run.error) : verdict(run, hasCode),
    h(
      "ol.card.entries",
      stepOutputs.map((item, at) => itemEntry(item, at)),
      effects.map(effect),
    ),
  );
}

function verdict({ status, failedItems, failures }, hasCode) {
  if (failedItems) return notice("bad", `${plural(failedItems, "item")} would fail`, h("pre", failures[0]?.message));
  return notice("good", `The dry run ${status}, and nothing was saved`, hasCode && "Scripts and modules did run.");
}
