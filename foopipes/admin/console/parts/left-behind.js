// Messages whose pipeline was renamed, removed or disabled.

import { path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { button, notice } from "./basics.js";
import { ask, toast } from "./dialog.js";

export function leftBehind(daemon) {
  return daemon.stats.leftBehind.map((row) => {
    const held = heldIn(row);
    const actions = h(
      "div.row",
      button("Move", () => move(row, held, daemon), { off: !daemon.pipelines.size }),
      button("Purge", () => purge(row, held), { kind: "danger" }),
    );
    return notice("warn", `${row.pipeline} is ${row.state}, and left ${held} behind`, actions);
  });
}

function heldIn({ backlog, deferred, groups }) {
  const counts = { message: backlog, "deferred message": deferred, "open group": groups };
  return Object.entries(counts)
    .flatMap(([noun, number]) => (number ? [plural(number, noun)] : []))
    .join(" and ");
}

function move({ pipeline }, held, daemon) {
  const options = [...daemon.pipelines.values()].map(({ id, name }) => h("option", { value: id }, name));
  ask({
    title: `Move ${held} from ${pipeline}`,
    verb: "Move",
    content: h("label.field", "To", h("select", { name: "to", required: true }, h("option", { value: "" }), options)),
    async action({ to }) {
      await post(path`queues/${pipeline}/move`, JSON.stringify({ to }));
      toast("good", "Moved.");
    },
  });
}

function purge({ pipeline }, held) {
  ask({
    title: `Purge ${held} from ${pipeline}?`,
    content: h("p", "Their data is deleted. This cannot be undone."),
    verb: "Purge",
    danger: true,
    async action() {
      await post(path`queues/${pipeline}/purge`);
      toast("good", "Purged.");
    },
  });
}
