// The time that the page shows, by the gateway's clock: now, or the position of the time slider.

import { route } from "./route.js";
import { observable } from "./ui.js";

/** The `Date` header has whole seconds only, so a clock difference smaller than this is ignored. */
const TOLERANCE_MS = 3000;

let skew = 0;

export const now = () => Date.now() + skew;

export function setClock(header) {
  const difference = Date.parse(header) - Date.now();
  skew = Math.abs(difference) > TOLERANCE_MS ? difference : 0;
}

const ticks = observable(now());
setInterval(() => document.hidden || ticks.set(now()), 1000);

export function useNow() {
  ticks.use();
  return now();
}

/** The time of the journal position that `?at=` names, once it has been looked up. */
export const timeOfPosition = observable(null);

export const isPosition = (at) => /^\d+$/.test(at ?? "");

/** The past time in the URL's `at` parameter, or null for the present. */
export function usePast() {
  const { at } = route.use().query;
  const looked = timeOfPosition.use();
  return (isPosition(at) ? looked : Date.parse(at)) || null;
}

export function useInstant() {
  const present = useNow();
  return usePast() ?? present;
}
