// Inputs for filters. Most are bound to a parameter of the URL's query.

import { route, setQuery } from "../route.js";
import { html, useEffect, useRef, useState } from "../ui.js";
import { Icon } from "./icon.js";

const TYPING_MS = 200;

/** A search box that calls `onChange` when typing pauses. The `/` key focuses a page's first box with an `icon`. */
export function SearchBox({ label, value = "", onChange, onEnter, icon = true }) {
  const [typed, setTyped] = useState(null);
  const timer = useRef();
  useEffect(() => () => clearTimeout(timer.current), []);

  function settle(text) {
    clearTimeout(timer.current);
    onChange(text);
    setTyped(null);
  }

  function onInput({ target }) {
    setTyped(target.value);
    clearTimeout(timer.current);
    timer.current = setTimeout(settle, TYPING_MS, target.value);
  }

  function onKeyDown({ key, shiftKey }) {
    if (key !== "Enter") return;
    if (typed === null) onEnter?.(shiftKey);
    else settle(typed);
  }

  return html`<span class=${icon ? "search" : "filter"}>
    ${icon && html`<${Icon} name="search" />`}
    <input type="search" aria-label=${label} placeholder=${label} maxlength="200" spellcheck=${false} autocapitalize="off"
      value=${typed ?? value} onInput=${onInput} onKeyDown=${onKeyDown} />
  </span>`;
}

export function TextFilter({ name, label, icon = false }) {
  const value = route.use().query[name];
  return html`<${SearchBox} label=${label} icon=${icon} value=${value} onChange=${(text) => setQuery({ [name]: text })} />`;
}

/** A dropdown of `[value, label]` options. A value that is not among them, as from an edited URL, is added. */
export function Select({ label, options, value, onChange }) {
  const all = options.some(([each]) => String(each) === String(value)) ? options : [...options, [value, value]];
  return html`<select aria-label=${label} value=${value} onChange=${({ target }) => onChange(target.value)}>
    ${all.map(([each, text]) => html`<option value=${each}>${text}</option>`)}
  </select>`;
}

/** `clears` names a key of the query that has no meaning once this one changes. */
export function SelectFilter({ name, label, options, initial = options[0][0], clears = name }) {
  const value = route.use().query[name] ?? initial;
  const onChange = (chosen) => setQuery({ [clears]: null, [name]: chosen === initial ? null : chosen });
  return html`<${Select} label=${label} options=${options} value=${value} onChange=${onChange} />`;
}

export const AGES = [["1h", "Last hour"], ["1d", "Last 24 hours"], ["7d", "Last 7 days"], ["30d", "Last 30 days"]];
export const ANY_AGE = [["", "All time"], ...AGES];

/** The given keys of the query that are set. */
export function pick(query, keys) {
  return Object.fromEntries(keys.filter((key) => query[key]?.trim()).map((key) => [key, query[key].trim()]));
}
