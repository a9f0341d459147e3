import { get, path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, runName } from "../lib/format.js";
import { Poller } from "../lib/live.js";
import { link } from "../lib/route.js";
import { badge, button, card, exactlyWhen, facts, heading, loaded, pipelineLink, traceLinks } from "../parts/basics.js";
import { ask } from "../parts/dialog.js";
import { failingLines, failure, isAtStep, locate } from "../parts/failure.js";
import { runBadge } from "../parts/state.js";
import { steps } from "../parts/steps.js";
import { took, waitedFor } from "./runs.js";

const REPORTS = [
  ["failures", "bad", "failure"],
  ["warnings", "warn", "warning"],
  ["infos", "info", "info"],
];
const isOver = (run) => run.status !== "queued" && run.status !== "running";

/** Why the first of its items that were set aside failed. */
function setAside({ failedItems, failures: [first], steps }) {
  if (!failedItems || !first) return null;
  const task = steps.find((step) => isAtStep(first.position, step))?.task;
  return { type: first.code, message: first.message, task, position: first.position };
}

export function runView({ id, signal, daemon: daemonPoller }) {
  const poller = new Poller(load, signal);

  /** A run that is over is not asked for again, so it stays on the screen when the history forgets it. */
  async function load(before) {
    const { loadedAt } = daemonPoller.value.status;
    const settled = before?.run.finishedAt;
    if (settled && before.loadedAt === loadedAt) return before;
    const run = settled ? before.run : await get(path`runs/${id}`);
    const error = run.error ?? setAside(run);
    const located = await locate({ ...run, error, runId: run.id, time: run.finishedAt }, daemonPoller.value);
    return { run, loadedAt, located };
  }

  function cancel() {
    ask({
      title: "Cancel this run?",
      content: h("p", "It ends as failed, and a message that came through a queue becomes a dead letter."),
      verb: "Cancel the run",
      back: "Let it run",
      danger: true,
      action: () => post(path`runs/${id}/cancel`).then(() => poller.refresh()),
    });
  }

  return (daemon) =>
    loaded(poller, ({ run, located }) => {
      const letters = link("dead-letters", "", { pipeline: run.pipeline, q: `runId==${run.id}` });
      return [
        heading(runName(run.id), {
          within: { title: "Runs", section: "runs" },
          beside: runBadge(run),
          actions: [
            (run.error || run.failedItems > 0) && h("a.button", { href: letters }, "Find its dead letters"),
            !isOver(run) && button("Cancel run", cancel, { kind: "danger" }),
          ],
        }),
        (run.error || setAside(run)) && failure(run.error ?? setAside(run)),
        h("div.split", failingLines(located, run.finishedAt, daemon), card("Details", null, details(run, daemon))),
        reports(run),
        steps(run.steps, run.pipeline, { waitingAt: run.waitingAt }),
      ];
    });
}

function details(run, daemon) {
  return facts({
    Pipeline: pipelineLink(run.pipeline, daemon),
    Trigger: run.trigger,
    "Invoked by": run.invokedBy,
    Started: run.startedAt && exactlyWhen(run.startedAt),
    Took: took(run),
    "Now at": run.waitingAt && `${run.waitingAt.task} at ${run.waitingAt.position}, ${waitedFor(run.waitingAt)}`,
    "Aborted because": run.abortReason,
    "Failed items": run.failedItems && count(run.failedItems),
    Source: run.sourceAddress,
    Destination: run.destinationAddress,
    File: run.fileName,
    "File hash": run.fileHash && h("code", run.fileHash),
    Trace: traceLinks(run),
    "Sent by": run.parentRunId && h("a", { href: link("runs", run.parentRunId) }, h("code", runName(run.parentRunId))),
    Message: run.messageId && h("code", run.messageId),
    Id: h("code", run.id),
  });
}

function reports(run) {
  const entries = REPORTS.flatMap(([field, tone, level]) =>
    run[field].map(({ code, message, position }) =>
      h("li.row", badge(tone, level), code && h("code", code), h("span", message), h("code.muted.push", position)),
    ),
  );
  const omitted = run.omittedReports && h("span.muted", `${count(run.omittedReports)} more were not kept`);
  return entries.length > 0 && card("Reports", omitted, h("ul.entries", { tabindex: 0 }, entries));
}
