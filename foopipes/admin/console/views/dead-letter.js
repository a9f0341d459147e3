import { get, path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { letterName, plural, runName } from "../lib/format.js";
import { indent } from "../lib/json.js";
import { Poller } from "../lib/live.js";
import { lastAddress } from "../lib/places.js";
import { link } from "../lib/route.js";
import { button, card, exactlyWhen, facts, heading, loaded, notice, pipelineLink, traceLinks } from "../parts/basics.js";
import { json } from "../parts/code.js";
import { ask, attempt, checkedJson, dataField, forgetDraft, toast } from "../parts/dialog.js";
import { dryRunResult } from "../parts/dry-run.js";
import { failingLines, failure, locate } from "../parts/failure.js";

const REASONS = {
  failed: "Its run failed",
  item: "This item failed, and the rest of its run went on",
  unrouted: "No pipeline subscribes to its topic",
  crashes: "The daemon crashed again and again while running it",
  late: "It came after its window had closed",
  future: "Its time is more than five minutes ahead of the clock",
};

export function deadLetterView({ id, signal, daemon: daemonPoller }) {
  const poller = new Poller(load, signal);

  /** A letter never changes and may be large, so it is fetched and coloured once. Its config lines follow edits. */
  async function load(before) {
    const { loadedAt } = daemonPoller.value.status;
    if (before?.loadedAt === loadedAt) return before;
    const letter = before?.letter ?? (await get(path`dead-letters/${id}`));
    const content = before?.content ?? contentOf(letter);
    const resume = letter.reason === "item" ? await get(path`dead-letters/${id}/steps`) : { steps: [] };
    return { letter, content, resume, loadedAt, located: await locate(letter, daemonPoller.value) };
  }

  return (daemon) =>
    loaded(poller, ({ letter, content, resume, located }) => [
      heading(letterName(letter.id), {
        within: { title: "Dead letters", section: "dead-letters" },
        actions: [
          button("Drop", () => drop(letter), { kind: "danger" }),
          button("Edit and replay", () => edit(letter, resume)),
          resume.steps.length > 0 && button("Choose a step", () => chooseStep(letter, resume)),
          button("Replay", resume.problem ? () => chooseStep(letter, resume) : attempt(() => replay(letter)), {
            kind: "primary",
            sign: "replay",
          }),
        ],
      }),
      failure(letter.error),
      h(
        "div.split",
        h(
          "div.stack",
          failingLines(located, letter.time, daemon),
          card("Details", null, details(letter, resume, daemon)),
        ),
        content,
      ),
    ]);
}

function contentOf({ data, metadata, binary, header }) {
  return h(
    "div.stack",
    header && card("Header", null, h("pre.json", header.join(", "))),
    card("Data", binary && h("span.badge.muted", "bytes"), json(data)),
    metadata !== "{}" && card("Metadata", null, json(metadata)),
  );
}

function details(letter, resume, daemon) {
  const usual = resume.steps.findLast((step) => step.default);
  return facts({
    Reason: REASONS[letter.reason],
    Pipeline: letter.pipeline && pipelineLink(letter.pipeline, daemon),
    Topic: letter.topic,
    Place: letter.place,
    Trace: letter.traceId && traceLinks(letter),
    Failed: exactlyWhen(letter.time),
    "Goes on at": resume.problem ? "A step that you choose" : usual && stepLabel(usual),
    Replayed: letter.replays && plural(letter.replays, "time"),
    Run: letter.runId && h("a", { href: link("runs", letter.runId) }, h("code", runName(letter.runId))),
    Id: h("code", letter.id),
  });
}

async function replay(letter, body) {
  const { runId } = await post(path`dead-letters/${letter.id}/replay`, body);
  forgetDraft(letter.id);
  toast("good", "Replayed. If it fails again, it becomes a new dead letter.");
  location.replace(runId ? link("runs", runId) : link("runs", "", { pipeline: letter.pipeline }));
}

function stepLabel({ address, task, position }) {
  return task ? `${address} · ${task} at ${position}` : `${address} · every task of “to”`;
}

/** One list for each pipeline that the item was in. */
function stepFields({ steps, problem }) {
  const pipelines = [...new Set(steps.map((step) => step.pipeline))];
  const field = (pipeline, number) => {
    const own = steps.filter((step) => step.pipeline === pipeline);
    const usual = own.find((step) => step.default);
    const options = [
      h("option", { value: "" }, usual ? `Where it stopped: ${stepLabel(usual)}` : "Choose…"),
      own.map((step) => h("option", { value: step.address }, stepLabel(step))),
    ];
    const label = pipelines.length > 1 ? `Go on at, in ${pipeline}` : "Go on at";
    return h("label.field", label, h("select", { name: `step${number}` }, options));
  };
  return [problem && notice("warn", `It cannot be told where this item goes on: ${problem}.`), pipelines.map(field)];
}

function chosenSteps(fields) {
  return Object.keys(fields).flatMap((name) => (name.startsWith("step") && fields[name] ? [fields[name]] : []));
}

function chooseStep(letter, resume) {
  ask({
    title: "Replay from a step",
    verb: "Replay",
    content: stepFields(resume),
    action: (fields) => replay(letter, JSON.stringify({ fromStep: chosenSteps(fields) })),
  });
}

/** Anything else that is typed in place of bytes is JSON. */
function standsForBytes(text) {
  const value = JSON.parse(text);
  return typeof value === "string" || (value?.base64 !== undefined && Object.keys(value).length === 1);
}

function edit(letter, resume) {
  function edited({ data, ...fields }) {
    const binary = standsForBytes(checkedJson(data)) && letter.binary;
    return `{"binary":${binary},"fromStep":${JSON.stringify(chosenSteps(fields))},"data":${data}}`;
  }
  const dryRun = async (fields) => post(path`dead-letters/${letter.id}/dry-run`, edited(fields)).then(dryRunResult);
  ask({
    title: "Edit and replay",
    verb: "Replay",
    content: [
      letter.header && h("p.muted", "Its columns are ", h("code", letter.header.join(", "))),
      dataField(letter.id, indent(letter.data)),
      letter.binary && h("p.muted", 'This message is bytes. Write them as a JSON string, or as {"base64": "…"}.'),
      stepFields(resume),
    ],
    dryRun: letter.pipeline && dryRun,
    action: (fields) => replay(letter, edited(fields)),
  });
}

function drop(letter) {
  ask({
    title: "Drop this dead letter?",
    content: h("p", "Its data is deleted. This cannot be undone."),
    verb: "Drop",
    danger: true,
    async action() {
      await post("dead-letters:drop", JSON.stringify({ ids: [letter.id] }));
      toast("good", "Dropped.");
      forgetDraft(letter.id);
      location.replace(lastAddress("dead-letters"));
    },
  });
}
