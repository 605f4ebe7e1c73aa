// Overlays: toast messages, and confirmation dialogs.

import { plain } from "../format.js";
import { html, observable, useLayoutEffect, useRef } from "../ui.js";
import { Icon } from "./icon.js";

const TOAST_MS = { good: 4000, bad: 12_000 };
const READING_MS_PER_CHARACTER = 60;

const toast = observable(null);
const question = observable(null);

export function tell(text, tone = "good") {
  const mine = { text, tone };
  toast.set(mine);
  setTimeout(() => toast.get() === mine && toast.set(null), Math.max(TOAST_MS[tone], text.length * READING_MS_PER_CHARACTER));
}

/** Resolves to `{text, ticked}`, from the optional `field` and `option`, or to null when the user declines. */
export const ask = (about) => new Promise((resolve) => question.set({ ...about, resolve }));

export async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    tell("Copied.");
  } catch {
    tell(`The browser would not copy it: ${text}`, "bad");
  }
}

function Question({ title, detail, verb, field, option, resolve }) {
  const [dialog, input, box] = [useRef(), useRef(), useRef()];
  useLayoutEffect(() => dialog.current.showModal(), []);

  function answer(value) {
    dialog.current.close();
    question.set(null);
    resolve(value);
  }

  function confirm(event) {
    event.preventDefault();
    answer({ text: input.current?.value, ticked: box.current?.checked });
  }

  return html`<dialog ref=${dialog} aria-labelledby="question" onCancel=${() => answer(null)}>
    <form onSubmit=${confirm}>
      <h2 id="question">${title}</h2>
      <p class="quiet">${detail}</p>
      ${field && html`<label class="field">${field}<input ref=${input} maxlength="200" /></label>`}
      ${option && html`<label class="option"><input ref=${box} type="checkbox" />${option}</label>`}
      <div class="toolbar">
        <button type="button" class="push" onClick=${() => answer(null)}>Leave it</button>
        <button class="danger">${verb}</button>
      </div>
    </form>
  </dialog>`;
}

export function Notices() {
  const [shown, asked] = [toast.use(), question.use()];
  return html`
    <div class="toasts" role="status">
      ${shown && html`<div class="toast"><${Icon} name=${shown.tone === "good" ? "succeeded" : "warning"} />${plain(shown.text)}</div>`}
    </div>
    ${asked && html`<${Question} ...${asked} />`}`;
}
