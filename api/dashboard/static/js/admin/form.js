// A row of labelled inputs with a button, which sends one command and shows its refusal.

import { Select } from "../parts/fields.js";
import { Callout, withCode } from "../parts/layout.js";
import { html, useState } from "../ui.js";

/**
 * A field is `{name, label, options, placeholder, required}`. `fields` is a function of the values, so that one
 * choice can change the others. `submit(values)` may throw; `clears` names the fields to empty if it does not.
 */
export function Form({ label, fields, initial, verb, submit, clears = [] }) {
  const [values, setValues] = useState(initial);
  const [{ busy, problem }, setProgress] = useState({});
  const set = (changes) => setValues((before) => ({ ...before, ...changes }));

  async function onSubmit(event) {
    event.preventDefault();
    if (busy) return;
    setProgress({ busy: true });
    try {
      await submit(values);
      set(Object.fromEntries(clears.map((name) => [name, ""])));
      setProgress({});
    } catch (thrown) {
      setProgress({ problem: thrown });
    }
  }

  const field = ({ name, label: text, options, ...rest }) => (options
    ? html`<div class="field" key=${name}>${text}
        <${Select} label=${text} options=${options} value=${values[name]} onChange=${(value) => set({ [name]: value })} />
      </div>`
    : html`<label class="field grow" key=${name}>${text}
        <input ...${rest} maxlength="1000" spellcheck=${false} autocapitalize="off" value=${values[name]}
          onInput=${({ target }) => set({ [name]: target.value })} />
      </label>`);
  return html`
    <form class="question" aria-label=${label} onSubmit=${onSubmit}>
      ${fields(values).filter(Boolean).map(field)}
      <button class="primary" aria-disabled=${busy || null}>${verb}</button>
    </form>
    ${problem && html`<${Callout} tone="bad"><span role="alert">${withCode(problem.message)}</span><//>`}`;
}
