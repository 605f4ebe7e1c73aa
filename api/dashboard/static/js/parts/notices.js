// Overlays: toast messages, and confirmation dialogs.

import { plain } from "../format.js";
import { copyWith } from "../spreadsheet.js";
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

/**
 * Resolves to `{text, ticked}`, from the optional `field` and `option`, or to null when the user declines. The dialog
 * has a history entry of its own, so Back closes it, and so does going to any other page.
 */
export function ask(about) {
  if (question.get()) return Promise.resolve(null);
  history.pushState(history.state, "");
  return new Promise((resolve) => {
    let [answer, isAnswered] = [null, false];
    const leave = (value) => isAnswered || (([answer, isAnswered] = [value, true]), history.back());
    addEventListener("popstate", () => (question.set(null), resolve(answer)), { once: true });
    question.set({ ...about, leave });
  });
}

export function copy(text) {
  const copied = copyWith((event) => (event.clipboardData.setData("text/plain", text), event.preventDefault()));
  tell(copied ? "Copied." : `The browser would not copy it: ${text}`, copied ? "good" : "bad");
}

function Question({ title, detail, verb, field, option, leave }) {
  const [dialog, input, box] = [useRef(), useRef(), useRef()];
  useLayoutEffect(() => dialog.current.showModal(), []);

  function answer(value) {
    dialog.current.close();
    leave(value);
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
