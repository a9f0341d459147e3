// The one word for how a pipeline or a run is doing.

import { plural } from "../lib/format.js";
import { badge } from "./basics.js";

export const RUN_TONES = { queued: "muted", running: "info", completed: "good", aborted: "warn", failed: "bad" };

export function runBadge({ status, failedItems }) {
  if (failedItems && status === "completed") return badge("bad", `${plural(failedItems, "item")} failed`);
  return badge(RUN_TONES[status], status);
}

export function pipelineBadge(id, daemon) {
  const live = daemon.pipelines.get(id);
  if (Object.hasOwn(daemon.status.brokenPipelines, id)) return badge("bad", "does not load");
  if (!live) return badge("muted", "disabled");
  if (live.paused) return badge("warn", "paused");
  return live.running || live.rate ? badge("good", "active") : badge("muted", "idle");
}
