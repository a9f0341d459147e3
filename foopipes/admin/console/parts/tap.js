// A live look at what leaves each step of a pipeline.

import { path, stream } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { isBeingRead, redraw } from "../lib/live.js";
import { badge, button, card, empty, sentence } from "./basics.js";
import { itemEntry } from "./item.js";
import { stepName } from "./steps.js";

const MOST_ITEMS = 100;
const REDRAW_MS = 250;

export class Tap {
  #pipeline;
  #on = false;
  #listening = false;
  #connection = null;
  #error = null;
  #step = "";
  /** Newest first, with a remark in place of each gap. */
  #items = [];
  #shown = [];
  #heard = 0;
  #loadedAt = null;
  #timer = null;

  constructor(pipeline, signal) {
    this.#pipeline = pipeline;
    signal.addEventListener("abort", () => this.#connection?.abort());
  }

  get isOn() {
    return this.#on;
  }

  draw(steps, loadedAt) {
    if (this.#loadedAt && loadedAt !== this.#loadedAt && this.#on) this.#noteEdit();
    this.#loadedAt = loadedAt;
    const held = isBeingRead(".tapped") || document.querySelector(".tapped")?.scrollTop > 0;
    if (!held) this.#shown = this.#items;
    const toggle = button(this.#on ? "Stop tap" : "Start tap", () => this.#turn(!this.#on), {
      sign: this.#on ? "pause" : "play",
    });
    const state =
      held && this.#shown !== this.#items ? badge("warn", "held while you read") : badge("good", "listening");
    const shown = this.#shown.filter(({ address }) => !address || !this.#step || address === this.#step);
    const entries = shown.slice(0, MOST_ITEMS).map(({ entry }) => entry);
    return card(
      "Live tap",
      [this.#listening && state, h("div.row.push", this.#stepChoice(steps), toggle)],
      entries.length ? h("ol.entries.tapped", entries) : this.#nothingYet(),
      this.#error && h("footer.row.bad", `The tap stopped. ${sentence(this.#error.message)}`),
    );
  }

  #nothingYet() {
    if (this.#on) return empty("search", "Waiting for items", "They appear as they leave each step.");
    return empty("search", "See the data between the steps", "A tap drops items rather than slow the pipeline.");
  }

  #stepChoice(steps) {
    const onchange = ({ target }) => {
      this.#step = target.value;
      redraw();
    };
    const option = ({ address, task }) =>
      h("option", { key: address, value: address }, `${stepName(address)}: ${task}`);
    const options = [h("option", { value: "" }, "Every step"), steps.map(option)];
    return h("select", { "aria-label": "Step", value: this.#step, onchange }, options);
  }

  #turn(on) {
    this.#connection?.abort();
    this.#on = on;
    this.#listening = false;
    this.#error = null;
    if (on && this.#items.length) this.#add([this.#gap("The tap was off here.")]);
    if (on) this.#listen((this.#connection = new AbortController()).signal);
    redraw();
  }

  async #listen(signal) {
    try {
      const batches = await stream(path`pipelines/${this.#pipeline}/tap`, signal);
      this.#listening = true;
      redraw();
      for await (const batch of batches) this.#take(batch);
    } catch (error) {
      if (signal.aborted) return;
      this.#on = this.#listening = false;
      this.#error = error;
      redraw();
    }
  }

  #take(batch) {
    const added = batch.flatMap((item) => [
      ...(item.dropped ? [this.#gap(`${plural(item.dropped, "item")} went by too fast to be shown.`)] : []),
      { address: item.address, entry: itemEntry(item, this.#heard++) },
    ]);
    if (!added.length) return;
    this.#add(added.reverse());
    this.#timer ??= setTimeout(() => {
      this.#timer = null;
      redraw();
    }, REDRAW_MS);
  }

  /** Each step keeps its own last items, so that a busy one does not push out those of a quiet one. */
  #add(newest) {
    const counts = new Map();
    const isKept = ({ address }) => counts.set(address, (counts.get(address) ?? 0) + 1).get(address) <= MOST_ITEMS;
    this.#items = [...newest, ...this.#items].filter(isKept);
  }

  #noteEdit() {
    this.#step = ""; // its number may be another step's now
    this.#add([this.#gap("The config was loaded again here, and steps may have new numbers.")]);
  }

  #gap(text) {
    return { entry: h("li.muted", { key: this.#heard++ }, text) };
  }
}
