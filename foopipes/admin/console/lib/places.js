// Where the reader was in each list, so that coming back to it finds the same page, filters and rows.

import { currentRoute, link } from "./route.js";

const addresses = new Map();
const offsets = new Map();
let wanted = 0;
let drawnList = null;

export const lastAddress = (section) => addresses.get(section) ?? link(section);

/** Call it before every drawing. A scroll event would come a frame late, when the address may be another. */
export function notePlace() {
  if (drawnList !== null && !wanted) offsets.set(drawnList, scrollY);
}

/** Restores the scroll position. Call it after every drawing, since a list's rows arrive only after the first. */
export function keepPlace({ moved }) {
  const { section, id } = currentRoute();
  if (!id) addresses.set(section, location.hash || link(section));
  drawnList = id ? null : location.hash;
  if (moved) wanted = offsets.get(location.hash) ?? 0;
  if (moved || wanted) scrollTo(0, wanted);
  if (scrollY >= wanted - 1 || !document.querySelector("main .loading")) wanted = 0;
}

history.scrollRestoration = "manual";
