// Every view, with its filters, has an address: `#/runs?status=failed`, `#/pipelines/orders`.

export function link(section, id, filters = {}) {
  return `#/${section}${id ? `/${encodeURIComponent(id)}` : ""}${queryString(filters)}`;
}

/** `?a=1&b=2` without the empty values, or "" if none is left. */
export function queryString(values) {
  const query = String(new URLSearchParams(Object.entries(values).filter(([, value]) => value)));
  return query && `?${query}`;
}

export function currentRoute() {
  const [, section, id = "", query] = location.hash.match(/^#\/([^/?]*)(?:\/([^?]*))?(?:\?(.*))?$/) ?? [];
  return { section: section || "flow", id: unescaped(id), filters: Object.fromEntries(new URLSearchParams(query)) };
}

export function unescaped(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text; // typed by hand, or cut short
  }
}

/** Changes the filters in place, so that Back does not undo a search letter by letter. It does turn a page back. */
export function setFilters(changes) {
  const { section, id, filters } = currentRoute();
  const address = link(section, id, { ...filters, page: null, ...changes });
  history["page" in changes ? "pushState" : "replaceState"](null, "", address);
  dispatchEvent(new HashChangeEvent("hashchange"));
}
