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

const USERS_KEY = "rota.users";
const USERS_REMEMBERED = 500;
const users = new Map(localStorage.getItem(USERS_KEY)?.split(" ").map((name, place) => [name, place]));

/** Users take the colours in turn, since a hash would give two of a small team the same. The browser remembers. */
export function seriesOf(name) {
  if (!users.has(name)) {
    users.set(name, users.size);
    if (users.size <= USERS_REMEMBERED) localStorage.setItem(USERS_KEY, [...users.keys()].join(" "));
  }
  return `series-${users.get(name) % SERIES}`;
}

if (chosen.get()) document.documentElement.dataset.theme = chosen.get();
