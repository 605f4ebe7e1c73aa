// Light or dark: the system's choice, until the user makes their own.

import { media, observable } from "./ui.js";

const KEY = "rota.theme";
const systemIsDark = media("(prefers-color-scheme: dark)");
const chosen = observable(localStorage.getItem(KEY));

export function useTheme() {
  const system = systemIsDark.use() ? "dark" : "light";
  return chosen.use() ?? system;
}

export function chooseTheme(theme) {
  localStorage.setItem(KEY, theme);
  document.documentElement.dataset.theme = theme;
  chosen.set(theme);
}

/** A canvas cannot read CSS variables, nor resolve `light-dark()`, so an element does it. */
export function colourOf(variable) {
  const probe = document.body.appendChild(document.createElement("i"));
  probe.style.color = `var(--${variable})`;
  const colour = getComputedStyle(probe).color;
  probe.remove();
  return colour;
}

export const SERIES = 8;

/** The same name has the same colour on every page. */
export function seriesOf(name) {
  let hash = 0;
  for (const character of name) hash = (hash * 31 + character.codePointAt(0)) % 9973;
  return `series-${hash % SERIES}`;
}

if (chosen.get()) document.documentElement.dataset.theme = chosen.get();
