import { get, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { duration, runName, span } from "../lib/format.js";
import { isBeingRead, Poller } from "../lib/live.js";
import { currentRoute, link } from "../lib/route.js";
import { allOf, search } from "../lib/search.js";
import { badge, empty, heading, loaded, tally, when } from "../parts/basics.js";
import { RUN_TONES, runBadge } from "../parts/state.js";
import { choice, PAGE_SIZE, pageNumber, pager, searchBox, table } from "../parts/table.js";

const TEXTS = ["id", "pipeline", "trigger", "correlation", "fileName", "abortReason"];
const REPORTS = ["error", "infos", "warnings", "failures"];
const TIMES = ["startedAt", "finishedAt"];
const LINKS = ["messageId", "parentRunId", "traceId", "deadLetters", "sourceAddress", "destinationAddress", "fileHash"];
const SEARCHED = {
  fields: [...TEXTS, ...REPORTS, ...TIMES, ...LINKS, "status", "invokedBy", "steps", "failedItems", "omittedReports"],
  texts: [...TEXTS, ...REPORTS.map((field) => `${field}.message`), "error.type", "error.position"],
  times: TIMES,
};

export function runsView({ signal, daemon: daemonPoller }) {
  const poller = new Poller(load, signal);

  /** New runs would push the rows from under the reader, so those wait. The rows that are there still change. */
  async function load(before) {
    const address = location.hash;
    const { filters } = currentRoute();
    const ql = allOf(filters.status && `status==${filters.status}`, search(filters.q, SEARCHED, daemonPoller.value));
    const page = await get("runs", { pipeline: filters.pipeline, ql, page: pageNumber(filters), size: PAGE_SIZE });
    const reading = isBeingRead("tbody") || scrollY > 0;
    if (!reading || before?.address !== address || !before.items.length) return { ...page, address };
    const fresh = new Map(page.items.map((run) => [run.id, run]));
    const held = String(before.items.map((run) => run.id)) !== String([...fresh.keys()]);
    const latest = (run) => fresh.get(run.id) ?? (run.finishedAt ? run : get(path`runs/${run.id}`).catch(() => run));
    return { ...before, items: await Promise.all(before.items.map(latest)), held };
  }

  return (daemon, filters) => {
    const list = (page) => [
      page.items.length
        ? table(columns(daemon), page.items, { href: (run) => link("runs", run.id) })
        : nothing(filters),
      pager(page),
    ];
    const toolbar = h(
      "header.row",
      searchBox("Search runs", filters, "Text, or RSQL such as failedItems>0"),
      choice("pipeline", "Every pipeline", daemon.names, filters),
      choice(
        "status",
        "Every status",
        Object.keys(RUN_TONES).map((status) => [status, status]),
        filters,
      ),
      poller.value?.held && h("span.push", badge("warn", "held while you read")),
    );
    return [heading("Runs"), h("section.card", toolbar, loaded(poller, list))];
  };
}

const columns = (daemon) => [
  ["Run", (run) => h("a", { href: link("runs", run.id) }, h("code", runName(run.id)))],
  ["Status", runBadge],
  ["Pipeline", (run) => daemon.names.get(run.pipeline) ?? run.pipeline],
  ["Trigger", (run) => h("span.muted", run.trigger)],
  ["Outcome", outcome, "wide"],
  ["Took", (run) => took(run) ?? tally(null), "number"],
  ["Started", (run) => h("span.muted", run.startedAt ? when(run.startedAt) : "–"), "number"],
];

export function took({ startedAt, finishedAt }) {
  if (!startedAt || !finishedAt) return null;
  const milliseconds = Date.parse(finishedAt) - Date.parse(startedAt);
  return milliseconds < 1000 ? `${milliseconds || "<1"} ms` : duration(milliseconds / 1000);
}

export const waitedFor = ({ since }) => `for ${span(Math.max(0, Date.now() - Date.parse(since)) / 1000)}`;

export function outcome({ error, failedItems, failures, warnings, abortReason, waitingAt }) {
  if (waitingAt) return h("span.muted", `at ${waitingAt.task} ${waitedFor(waitingAt)}`);
  if (error) return h("span.bad", { title: error.message }, error.message);
  if (failedItems) return h("span.bad", failures[0]?.message);
  const [report] = [...failures, ...warnings];
  return report ? h("span.warn", report.message) : h("span.muted", abortReason);
}

function nothing({ q, pipeline, status, page }) {
  if (q || pipeline || status || page) return empty("search", "No runs match", "New ones appear here as they start.");
  return empty("play", "No runs yet", "Publish a message or invoke a pipeline, and its run appears here.");
}
