// The light or dark theme, which follows the system until the user chooses; and the colours of users.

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

/** The value of a CSS colour variable for a canvas, which cannot resolve variables or `light-dark()` itself. */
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

/** A user's colour. Colours are given out in turn and kept in localStorage, since a hash would often collide. */
export function seriesOf(name) {
  if (!users.has(name)) {
    users.set(name, users.size);
    if (users.size <= USERS_REMEMBERED) localStorage.setItem(USERS_KEY, [...users.keys()].join(" "));
  }
  return `series-${users.get(name) % SERIES}`;
}

if (chosen.get()) document.documentElement.dataset.theme = chosen.get();
