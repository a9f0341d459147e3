// The small pieces that every view is made of.

import { h } from "../lib/dom.js";
import { ago, count, localTime } from "../lib/format.js";
import { lastAddress } from "../lib/places.js";
import { link } from "../lib/route.js";
import { icon } from "./icon.js";

/** A button that is off stays focusable, so that focus is not lost when it turns off under the keyboard. */
export function button(label, onclick, { kind, sign, off = false } = {}) {
  const attributes = { type: "button", class: kind, "aria-disabled": off, onclick: off ? null : onclick };
  return h("button.button", attributes, sign && icon(sign), label);
}

export function iconButton(sign, label, onclick) {
  return h("button.button.quiet", { type: "button", title: label, "aria-label": label, onclick }, icon(sign));
}

export const badge = (tone, text) => h("span.badge.dotted", { class: tone }, text);

export const when = (instant) => h("time", { datetime: instant, title: localTime(instant) }, ago(instant));

export const exactlyWhen = (instant) => [localTime(instant), h("span.muted", ` · ${ago(instant)}`)];

/** A count that is quiet at zero, and a dash where it is not known. */
export function tally(number, tone, href) {
  if (!number) return h("span.muted", number === 0 ? "0" : "–");
  return h(href ? "a" : "span", { class: tone, href }, count(number));
}

export const pipelineLink = (id, daemon) => h("a", { href: link("pipelines", id) }, daemon.names.get(id) ?? id);

const MOST_KEYS = 20;

/** Of a run or a dead letter: its business keys or, with none, its trace. */
export function traceLinks({ correlation, traceId }) {
  const keys = correlation.length ? correlation.slice(0, MOST_KEYS) : [traceId];
  const links = keys.map((q) => h("a", { href: link("trace", "", { q }) }, h("code", q)));
  return h("span.row", links, correlation.length > MOST_KEYS && "…");
}

export function heading(title, { within, beside, actions } = {}) {
  const crumb = within && h("a.crumb", { href: lastAddress(within.section) }, within.title);
  return h("div.heading", crumb, h("h1", title), beside, h("div.row.push", actions));
}

export function card(title, beside, ...content) {
  return h("section.card", { "aria-label": title }, h("header.row", h("h2", title), beside), content);
}

export function notice(tone, title, ...detail) {
  const sign = icon(tone === "good" ? "check" : "alert");
  return h("div.notice", { class: tone }, sign, h("strong", title), detail.some(Boolean) && h("div", detail));
}

export function empty(sign, title, ...hint) {
  return h("div.empty", icon(sign), h("strong", title), h("p.muted", hint));
}

export function facts(entries) {
  const given = Object.entries(entries).filter(([, value]) => value);
  return h(
    "dl.facts.padded",
    given.map(([name, value]) => [h("dt.muted", name), h("dd", value)]),
  );
}

export const loading = () => h("div.empty.muted.loading", "Loading…");

/** What a poller has loaded, or why there is nothing. While the daemon is away, the last answer stays. */
export function loaded({ value, error }, draw) {
  if (value && !error?.status) return draw(value);
  if (!error) return loading();
  const title = { 400: "This search cannot be read", 404: "Not found" }[error.status] ?? "This could not be loaded";
  return empty(error.status === 404 ? "search" : "alert", title, sentence(error.message));
}

/** The daemon writes its messages as clauses. */
export function sentence(text) {
  const start = /^[a-z]+ /.test(text) ? text[0].toUpperCase() : text[0];
  return start + text.slice(1) + (/[.?!]$/.test(text) ? "" : ".");
}
