import { get, post } from "../lib/api.js";
import { daemonTime } from "../lib/daemon.js";
import { h } from "../lib/dom.js";
import { count, letterName, plural } from "../lib/format.js";
import { Poller, redraw } from "../lib/live.js";
import { currentRoute, link } from "../lib/route.js";
import { allOf, search } from "../lib/search.js";
import { button, empty, heading, loaded, notice, when } from "../parts/basics.js";
import { ask, attempt, toast } from "../parts/dialog.js";
import { choice, finishTyping, PAGE_SIZE, pageNumber, pager, searchBox, table } from "../parts/table.js";

const TEXTS = ["id", "pipeline", "topic", "reason", "correlation", "place", "data"];
const SEARCHED = {
  fields: [...TEXTS, "error", "time", "runId", "traceId", "replays", "metadata", "binary", "header"],
  texts: [...TEXTS, "error.message", "error.type", "error.position"],
  times: ["time"],
};
const ACTIONS = {
  replay: {
    verb: "Replay",
    done: "Replayed",
    effect: "Each goes to its pipeline again, and one that fails comes back here.",
  },
  drop: { verb: "Drop", done: "Dropped", effect: "Their data is deleted. This cannot be undone.", danger: true },
};

export function deadLettersView({ signal, daemon: daemonPoller }) {
  const poller = new Poller(load, signal);
  const chosen = new Set();
  let kept = null;

  function currentQuery() {
    const { filters } = currentRoute();
    return { pipeline: filters.pipeline || undefined, ql: search(filters.q, SEARCHED, daemonPoller.value) };
  }

  /** Ticked letters stay ticked across pages. A new search unticks all, and a letter that is gone is unticked. */
  async function load(before) {
    const query = currentQuery();
    const page = await get("dead-letters", { ...query, page: pageNumber(currentRoute().filters), size: PAGE_SIZE });
    if (JSON.stringify(query) !== JSON.stringify(before?.query ?? query)) chosen.clear();
    for (const { id } of before?.page === page.page ? before.items : []) {
      if (!page.items.some((letter) => letter.id === id)) chosen.delete(id);
    }
    return { ...page, query };
  }

  /** Letters that arrive while the question is open are not among those that it counts, and are left alone. */
  async function everythingFound() {
    finishTyping();
    const [{ pipeline, ql }, { q }] = [currentQuery(), currentRoute().filters];
    const selection = { pipeline, ql: allOf(ql, `time=lt=${await daemonTime()}`) };
    const limits = [q && `match “${q}”`, pipeline && `are of ${daemonPoller.value.names.get(pipeline) ?? pipeline}`];
    const which = limits.some(Boolean) ? `All that ${limits.filter(Boolean).join(" and ")}.` : "All that there are.";
    return [selection, (await get("dead-letters", { ...selection, size: 1 })).total, which];
  }

  async function confirm(name) {
    const { verb, done, effect, danger } = ACTIONS[name];
    const ticked = chosen.size > 0 && [{ ids: [...chosen] }, chosen.size, "Those that are ticked, on any page."];
    const [selection, total, which] = ticked || (await everythingFound());
    async function action() {
      const result = await post(`dead-letters:${name}`, JSON.stringify(selection));
      kept = result.kept ? result : null;
      chosen.clear();
      if (result.count) toast("good", `${done} ${plural(result.count, "dead letter")}.`);
      await Promise.all([poller.refresh(), daemonPoller.refresh()]);
    }
    const title = `${verb} ${plural(total, "dead letter")}?`;
    ask({ title, content: h("p", `${which} ${effect}`), verb, danger, action });
  }

  function untick() {
    chosen.clear();
    redraw();
  }

  function checkbox(label, letters) {
    const ticked = letters.filter(({ id }) => chosen.has(id)).length;
    const onchange = ({ target }) => {
      for (const { id } of letters) target.checked ? chosen.add(id) : chosen.delete(id);
      redraw();
    };
    const checked = ticked === letters.length;
    return h("input", {
      type: "checkbox",
      "aria-label": label,
      checked,
      indeterminate: ticked > 0 && !checked,
      onchange,
    });
  }

  function list(page, daemon) {
    const columns = [
      [checkbox("Select this page", page.items), (letter) => checkbox(`Select ${letterName(letter.id)}`, [letter])],
      ["Letter", ({ id }) => h("a", { href: link("dead-letters", id) }, h("code", letterName(id)))],
      ["Pipeline", ({ pipeline }) => daemon.names.get(pipeline) ?? pipeline ?? h("span.muted", "unrouted")],
      page.items.some(({ place }) => place) && ["Place", ({ place }) => h("span.muted", place)],
      ["Error", ({ error }) => h("span", { title: error.message }, error.message), "half"],
      ["Data", ({ data }) => h("code.muted", data), "half"],
      ["Failed", ({ time }) => h("span.muted", when(time)), "number"],
    ].filter(Boolean);
    const href = ({ id }) => link("dead-letters", id);
    return [page.items.length ? table(columns, page.items, { href }) : nothing(page), pager(page)];
  }

  return (daemon, filters) => {
    const total = poller.error ? 0 : poller.value?.total;
    const which = chosen.size ? `${count(chosen.size)} selected` : "all";
    const toolbar = h(
      "header.row",
      searchBox("Search dead letters", filters, "Text, or RSQL such as data.id==7"),
      choice("pipeline", "Every pipeline", daemon.names, filters),
      h("span.push"),
      chosen.size > 0 && button("Untick all", untick, { kind: "quiet" }),
      button(
        `Replay ${which}`,
        attempt(() => confirm("replay")),
        { sign: "replay", off: !total },
      ),
      button(
        `Drop ${which}`,
        attempt(() => confirm("drop")),
        { kind: "danger", off: !total },
      ),
    );
    const content = loaded(poller, (page) => list(page, daemon));
    return [heading("Dead letters"), kept && whyKept(kept), h("section.card", toolbar, content)];
  };
}

function whyKept({ kept, refused }) {
  const reasons = Object.entries(refused).map(([id, reason]) => `${letterName(id)}: ${reason}`);
  return h(
    "div",
    { role: "alert" },
    notice("warn", `${plural(kept, "dead letter")} could not be replayed`, h("pre", reasons.join("\n"))),
  );
}

function nothing({ query, total }) {
  if (query.pipeline || query.ql || total) return empty("search", "No dead letters match");
  return empty("check", "No dead letters", "A message whose run fails waits here until you replay it or drop it.");
}
