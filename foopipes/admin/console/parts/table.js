// Tables, and the controls that search and page them.

import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { currentRoute, setFilters } from "../lib/route.js";
import { button } from "./basics.js";

export const PAGE_SIZE = 50;
const TYPING_PAUSE_MS = 200;

/** A column is `[title, cell, class]`. A click anywhere on a row goes to `href(row)`; the keyboard has its links. */
export function table(columns, rows, { key = (row) => row.id, href } = {}) {
  const line = (row) => {
    const attributes = { key: key(row), class: href && "opens", onclick: href && ((event) => open(event, href(row))) };
    return h(
      "tr",
      attributes,
      columns.map(([, cell, kind]) => h("td", { class: kind }, cell(row))),
    );
  };
  const titles = columns.map(([title, , kind]) => h("th", { scope: "col", class: kind }, title));
  return h("div.scrolls", h("table", h("thead", h("tr", titles)), h("tbody", rows.map(line))));
}

function open(event, href) {
  if (!event.target.closest("a, td:has(input)") && getSelection().isCollapsed) location.hash = href;
}

export const pageNumber = (filters) => Math.max(0, Number.parseInt(filters.page) - 1 || 0);

export function pager({ page, size, total, items }, ...beside) {
  if (!total) return null;
  const last = Math.ceil(total / size) - 1;
  const turn = (label, to, off) => button(label, () => setFilters({ page: to && to + 1 }), { off });
  const shown = items.length ? `${count(page * size + 1)}–${count(page * size + items.length)}` : "None";
  return h(
    "footer.row",
    h("span.muted", `${shown} of ${count(total)}`),
    beside,
    (last > 0 || page > 0) &&
      h("div.row.push", turn("Previous", Math.min(page - 1, last), page === 0), turn("Next", page + 1, page >= last)),
  );
}

let typing;

/** Applies at once what was typed a moment ago. */
export function finishTyping() {
  clearTimeout(typing);
  const typed = document.querySelector("input[type=search]").value;
  if (typed !== (currentRoute().filters.q ?? "")) setFilters({ q: typed });
}

export function searchBox(label, filters, placeholder = label) {
  const oninput = ({ target }) => {
    clearTimeout(typing);
    typing = setTimeout(() => target.isConnected && setFilters({ q: target.value }), TYPING_PAUSE_MS);
  };
  const value = filters.q ?? "";
  return h("input", { type: "search", "aria-label": label, placeholder, spellcheck: "false", value, oninput });
}

/** Sets the filter `name` to one of the `[value, text]` options. */
export function choice(name, everything, options, filters) {
  const value = filters[name] ?? "";
  const all = new Map([["", everything], ...options]);
  if (!all.has(value)) all.set(value, value);
  const onchange = ({ target }) => setFilters({ [name]: target.value });
  const entries = [...all].map(([key, text]) => h("option", { key, value: key }, text));
  return h("select", { "aria-label": name[0].toUpperCase() + name.slice(1), value, onchange }, entries);
}
