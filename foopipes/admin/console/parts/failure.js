// What went wrong, and the config line where it did.

import { get, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { card, notice, pipelineLink } from "./basics.js";
import { source } from "./code.js";

const CONTEXT_LINES = 8;
// A step that runs other steps ends its message with the one among them that failed.
const INNER_STEP = / \((\S+) at (.+?:\d+:\d+)/;

/** The pipeline that holds the failing step, with its lines. `line` is missing if that step cannot be told any more. */
export async function locate({ error, pipeline: ownPipeline, runId, time }, daemon) {
  if (!error?.position) return null;
  const [, task, position] = error.message.match(INNER_STEP) ?? [];
  const places = [{ task, position }, error].filter((place) => place.position);
  const step = await stepNow(places, runId).catch(() => {
    // The run is no longer on record, so its position can be trusted only if the config has not been reloaded.
    const steps = daemon.stats.pipelines.flatMap((pipeline) => pipeline.steps);
    return wasReloaded(time, daemon) ? null : places.map((place) => stepAt(steps, place)).find(Boolean);
  });
  const pipeline = step?.pipeline ?? ownPipeline;
  if (!daemon.names.has(pipeline)) return null;
  const lines = await get(path`pipelines/${pipeline}/source`);
  return { pipeline, lines, line: lines.steps.find(({ address }) => address === step?.address)?.line };
}

async function stepNow(places, runId) {
  const found = await Promise.all(places.map(({ position }) => get(path`runs/${runId}/step`, { position })));
  return found.find(({ step }) => step)?.step;
}

const wasReloaded = (failedAt, daemon) => Date.parse(daemon.status.loadedAt) > Date.parse(failedAt);

/** An error's position is its step's, perhaps followed by a space and a place in the input. */
export const isAtStep = (position, step) => `${position} `.startsWith(`${step.position} `);

function stepAt(steps, { task, position }) {
  return steps.find((step) => step.task === task && isAtStep(position, step));
}

export function failure(error) {
  const where = error.position && [" in ", h("code", error.task), " at ", h("code", error.position)];
  return notice("bad", [error.type, where], h("pre", error.message));
}

export function failingLines(located, failedAt, daemon) {
  if (!located) return null;
  const { pipeline, lines, line } = located;
  const remarks = [
    wasReloaded(failedAt, daemon) && "The config was loaded again after this failure, and is shown as it is now.",
    !line && "The step that failed cannot be found among these lines.",
    !lines.verbatim && "This is the running definition, and not the text of a file.",
  ].filter(Boolean);
  return card(
    "Config",
    [h("code.muted", lines.file), h("span.push", pipelineLink(pipeline, daemon))],
    source(lines, line, line ? CONTEXT_LINES : Infinity),
    remarks.length > 0 && h("footer.row.muted", remarks.join(" ")),
  );
}
