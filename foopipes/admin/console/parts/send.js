// Sending a message by hand.

import { path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { runName } from "../lib/format.js";
import { link } from "../lib/route.js";
import { ask, checkedJson, dataField, toast } from "./dialog.js";
import { dryRunResult } from "./dry-run.js";

// A test message is usually sent more than once.
const last = { topic: "", service: "queue" };

export function publish(daemon) {
  const topics = daemon.flow.nodes.filter((node) => node.kind === "topic");
  const names = [...new Set(topics.map((node) => node.name))].filter((name) => !/[*#+>]/.test(name)).sort();
  const queues = [...new Set(topics.map((node) => node.service))];
  const options = (values) => values.map((value) => h("option", value));
  const usual = queues.includes(last.service) ? last.service : queues[0];
  ask({
    title: "Publish a message",
    verb: "Publish",
    content: [
      h("label.field", "Topic", h("input", { name: "topic", list: "topics", required: true, value: last.topic })),
      h("datalist", { id: "topics" }, options(names)),
      queues.length > 1 && h("label.field", "Queue", h("select", { name: "service", value: usual }, options(queues))),
      dataField("publish", "{}"),
    ],
    async action({ topic, data, service = usual ?? "queue" }) {
      await post(path`topics/${topic.trim()}?mandatory=true&service=${service}`, checkedJson(data));
      Object.assign(last, { topic, service });
      toast("good", `Published to ${topic}.`);
    },
  });
}

/** With `stay`, the page is not left for that of the run. */
export function invoke(pipeline, { stay }) {
  ask({
    title: `Invoke ${pipeline.name}`,
    verb: "Invoke",
    content: dataField(`invoke.${pipeline.id}`, "{}"),
    dryRun: async ({ data }) => post(path`pipelines/${pipeline.id}/dry-run`, checkedJson(data)).then(dryRunResult),
    async action({ data }) {
      const run = await post(path`pipelines/${pipeline.id}/invocation`, checkedJson(data));
      if (stay) toast("good", `Run ${runName(run.id)} is queued.`);
      else location.hash = link("runs", run.id);
    },
  });
}
