// The headline numbers, of one pipeline or of them all.

import { sum } from "../lib/daemon.js";
import { h } from "../lib/dom.js";
import { count, rate } from "../lib/format.js";
import { link } from "../lib/route.js";

export function figures(daemon, only) {
  const pipelines = only ? [only] : [...daemon.pipelines.values()];
  const total = (read) => sum(pipelines.map(read));
  const pipeline = only?.id;
  const { deadLetters } = only ?? daemon.stats;
  const queues = [...pipelines.map((one) => one.queue), ...(only ? [] : daemon.stats.leftBehind)];
  const waiting = (name) => sum(queues.map((queue) => queue?.[name]));
  const backlog = queues.includes(null) || daemon.stats.deadLetters === null ? null : waiting("backlog");
  const ended = (status) => (only ? only.ended[status] : total((one) => one.runs[status]));
  const activity = only ?? daemon;
  return h(
    "div.figures",
    figure("Runs", rate(activity.rate), link("runs", "", { pipeline }), null, sparkline(activity.trend)),
    counted(
      "Running",
      total((one) => one.running),
      link("runs", "", { pipeline, status: "running" }),
    ),
    counted("Backlog", backlog),
    waiting("deferred") > 0 && counted("Deferred", waiting("deferred")),
    waiting("groups") > 0 && counted("Open groups", waiting("groups")),
    counted("Completed since start", ended("completed"), link("runs", "", { pipeline, status: "completed" })),
    counted("Failed since start", ended("failed"), link("runs", "", { pipeline, status: "failed" }), "bad"),
    counted("Dead letters", deadLetters, link("dead-letters", "", { pipeline }), "bad"),
  );
}

const counted = (label, number, href, tone) =>
  figure(label, number === null ? "–" : count(number), href, number && tone);

function figure(label, text, href, tone, drawing) {
  const content = [h("span.muted", label), h("strong", { class: tone }, text), drawing];
  return h(href ? "a.card.figure" : "div.card.figure", { href }, content);
}

export function sparkline(values) {
  const highest = Math.max(...values);
  if (values.length < 2 || !highest) return null;
  const points = values.map((value, at) => `${at / (values.length - 1)},${1 - value / highest}`).join(" ");
  return h(
    "svg.sparkline",
    { viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": true },
    h("polygon", { points: `0,1 ${points} 1,1` }),
    h("polyline", { points }),
  );
}
