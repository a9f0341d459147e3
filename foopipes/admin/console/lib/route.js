// Every view, with its filters, has an address: `#/runs?status=failed`, `#/pipelines/orders`.

export function link(section, id, filters = {}) {
  const query = String(new URLSearchParams(Object.entries(filters).filter(([, value]) => value)));
  return `#/${section}${id ? `/${encodeURIComponent(id)}` : ""}${query && `?${query}`}`;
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
