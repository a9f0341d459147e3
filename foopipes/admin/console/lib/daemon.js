// What every view knows of the daemon: its status, its flow and its counts, with rates worked out from those.

import { get } from "./api.js";

const SAMPLES = 60;
const SAMPLES_IN_A_RATE = 5;
const LONGEST_GAP_SECONDS = 20;

export async function loadDaemon(before) {
  const [status, stats] = await Promise.all([get("status"), get("stats")]);
  for (const one of stats.pipelines) one.ended = withCalls(one);
  const sameProcess = before?.status.startedAt === status.startedAt;
  const flow = sameProcess && before.status.loadedAt === status.loadedAt ? before.flow : await get("flow");
  const time = Date.parse(stats.time) / 1000;
  const sample = { time, finished: new Map(stats.pipelines.map((one) => [one.id, sum(Object.values(one.ended))])) };
  const unbroken = sameProcess && time - before.samples.at(-1).time < LONGEST_GAP_SECONDS;
  const samples = [...(unbroken ? before.samples.slice(1 - SAMPLES) : []), sample];

  const pipelines = new Map();
  for (const one of stats.pipelines) {
    pipelines.set(one.id, { ...one, ...rates(samples, [one.id]) });
  }
  const names = new Map(flow.nodes.filter((node) => node.pipeline).map((node) => [node.pipeline, node.name]));
  return { status, stats, flow, samples, pipelines, names, ...rates(samples, [...pipelines.keys()]) };
}

/** Finished runs by status, plus calls from other pipelines' steps, which have no run of their own. */
const withCalls = ({ runs, calls }) =>
  Object.fromEntries(Object.entries(runs).map(([status, number]) => [status, number + (calls[status] ?? 0)]));

/** The time on the daemon's clock, which is the one that its records carry. */
export const daemonTime = async () => (await get("stats")).time;

export const sum = (numbers) => numbers.reduce((total, number) => total + (number ?? 0), 0);

/** Runs a second: now, and as it was at each sample. */
function rates(samples, ids) {
  const trend = samples.slice(1).map((last, at) => {
    const first = samples[Math.max(0, at + 1 - SAMPLES_IN_A_RATE)];
    const runs = sum(ids.map((id) => Math.max(0, last.finished.get(id) - first.finished.get(id)) || 0));
    return runs && runs / (last.time - first.time);
  });
  return { rate: trend.at(-1) ?? 0, trend };
}
