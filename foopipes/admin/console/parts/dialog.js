// Dialogs, toasts, and the drafts of what is typed in dialogs.

import { h, render } from "../lib/dom.js";
import { button, notice, sentence } from "./basics.js";

const TOAST_MS = 6000;

export function toast(tone, text) {
  const element = document.getElementById("toasts").appendChild(document.createElement("div"));
  render(element, notice(tone, text));
  setTimeout(() => element.remove(), TOAST_MS);
}

/** A click handler that shows a failure as a toast. It ignores double clicks, and clicks while it is busy. */
export function attempt(action) {
  return async ({ currentTarget, detail }) => {
    if (currentTarget.ariaBusy === "true" || detail > 1) return;
    currentTarget.ariaBusy = "true";
    await action().catch((error) => toast("bad", sentence(error.message)));
    currentTarget.ariaBusy = "false";
  };
}

/**
 * Calls `action` with the form's fields. If that fails the dialog stays, with the reason and all that was typed.
 * `dryRun` is called in the same way by a second button, and gives what to show below the fields.
 */
export function ask({ title, content, verb, back = "Cancel", danger, action, dryRun }) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  let busy = false;
  let dryRunOutput = null;

  async function perform(work) {
    if (busy) return;
    busy = true;
    dryRunOutput = null;
    draw();
    const fields = Object.fromEntries(new FormData(dialog.querySelector("form")));
    const error = await work(fields).catch((thrown) => thrown);
    busy = false;
    if (dialog.open) draw(error);
    else if (error) toast("bad", sentence(error.message));
  }

  function onsubmit(event) {
    event.preventDefault();
    perform(async (fields) => {
      await action(fields);
      dialog.close();
    });
  }

  const tryIt = () =>
    perform(async (fields) => {
      dryRunOutput = await dryRun(fields);
    });

  function onkeydown(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.currentTarget.requestSubmit();
  }

  function draw(error) {
    const submit = h("button.button.primary", { class: danger && "danger", "aria-disabled": busy }, verb);
    const problem = error && h("div", { role: "alert" }, notice("bad", sentence(error.message)));
    const buttons = h(
      "div.row",
      h("span.push"),
      button(back, () => dialog.close()),
      dryRun && button("Dry run", tryIt, { off: busy }),
      submit,
    );
    render(dialog, h("form.stack", { onsubmit, onkeydown }, h("h2", title), content, problem, buttons, dryRunOutput));
  }

  draw();
  dialog.ariaLabel = title;
  dialog.onclose = () => dialog.remove();
  dialog.showModal();
}

const draftKey = (name) => `foopipes.draft.${name}`;

/** What is typed is kept under `name` for as long as the tab, so that Escape or a restart does not lose it. */
export function dataField(name, original) {
  const draft = sessionStorage.getItem(draftKey(name));
  const oninput = ({ target }) => keepDraft(name, target.value);
  const field = h("textarea", { name: "data", spellcheck: "false", required: true, oninput }, draft ?? original);
  const startAgain = ({ target }) => {
    target.form.elements.data.value = original;
    forgetDraft(name);
  };
  const isEdited = draft !== null && draft !== original;
  return [h("label.field", "Data (JSON)", field), isEdited && h("div.row", button("Undo my edits", startAgain))];
}

function keepDraft(name, text) {
  try {
    sessionStorage.setItem(draftKey(name), text);
  } catch {
    forgetDraft(name); // too large for the tab, and an older draft would mislead
  }
}

export const forgetDraft = (name) => sessionStorage.removeItem(draftKey(name));

/** The text is only checked here. It is sent as it was typed. */
export function checkedJson(text) {
  try {
    JSON.parse(text);
  } catch (error) {
    throw new Error(`This is not JSON: ${error.message}`);
  }
  return text;
}
