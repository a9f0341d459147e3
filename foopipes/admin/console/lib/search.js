const COMPARISON = /^[(\s]*(\w+)[\w.]*(==|!=|=[a-z]+=|\s*[<>=!])/;
const LOCAL_TIME = /^(\d{4}-\d\d-\d\d)?\s*(\d\d:\d\d(?::\d\d)?)?$/;
const SPANS_MS = { 5: 60_000, 8: 1000 };
const DAY_MS = 86_400_000;

const quoted = (text) => text.replace(/[\\"*]/g, "\\$&");

/**
 * What was typed in a search box, as RSQL. A comparison stays as it is, though `a > 0` is one only if `a` is one of
 * the rows' `fields`. The rest is text to find in `texts` or in a pipeline's name, or a time to find in `times`.
 */
export function search(text, { fields, texts, times }, daemon) {
  const typed = text?.trim();
  const [, field, operator] = typed?.match(COMPARISON) ?? [];
  if (!typed || fields.includes(field) || /^[=!].+/.test(operator ?? "")) return typed;
  const named = [...daemon.names].filter(([id, name]) => name !== id && name.includes(typed));
  const [start, end] = spanOf(typed);
  return [
    ...texts.map((field) => `${field}=="*${quoted(typed)}*"`),
    ...named.map(([id]) => `pipeline=="${quoted(id)}"`),
    ...(start ? times.map((field) => `(${field}>=${start};${field}<${end})`) : []),
  ].join(",");
}

/** A time with no date is the last one that has passed. */
function spanOf(text) {
  const [, date, time] = text.match(LOCAL_TIME) ?? [];
  if (!date && !time) return [];
  let start = Date.parse(`${date ?? new Date().toLocaleDateString("sv")}T${time ?? "00:00"}`);
  if (!date && start > Date.now() + SPANS_MS[5]) start -= DAY_MS;
  return start ? [start, start + (SPANS_MS[time?.length] ?? DAY_MS)].map((ms) => new Date(ms).toISOString()) : [];
}

export function allOf(...conditions) {
  const given = conditions.filter(Boolean);
  return given.length > 1 ? given.map((condition) => `(${condition})`).join(";") : given[0];
}
