// Keeps what is on the screen up to date.

const INTERVAL_MS = 1000;
// A slow search is repeated less often, so that an open console never keeps the daemon busy.
const REST_PER_WORK = 4;
const LONGEST_REST_MS = 10_000;

export const redraw = () => dispatchEvent(new Event("redraw"));

/** Calls `load` again and again, while the tab is visible and until the signal ends it. */
export class Poller {
  value = null;
  error = null;
  #load;
  #signal;
  #timer;
  #turn = 0;

  constructor(load, signal) {
    this.#load = load;
    this.#signal = signal;
    document.addEventListener("visibilitychange", () => this.refresh(), { signal });
    addEventListener("hashchange", () => this.refresh(), { signal });
    this.refresh();
  }

  async refresh() {
    clearTimeout(this.#timer);
    if (document.hidden || this.#signal.aborted) return;
    const [turn, began] = [++this.#turn, performance.now()];
    const outcome = await this.#load(this.value).then(
      (value) => ({ value, error: null }),
      (error) => ({ error }),
    );
    if (turn !== this.#turn || this.#signal.aborted) return;
    Object.assign(this, outcome);
    const rest = Math.min((performance.now() - began) * REST_PER_WORK, LONGEST_REST_MS);
    this.#timer = setTimeout(() => this.refresh(), Math.max(INTERVAL_MS, rest));
    redraw();
  }
}

/** Whether the reader points at, is focused in, or has selected text in the element that the selector finds. */
export function isBeingRead(selector) {
  const element = document.querySelector(selector);
  const selection = getSelection();
  if (!element) return false;
  return element.matches(":hover, :focus-within") || (!selection.isCollapsed && element.contains(selection.anchorNode));
}
