// The time that the page shows, by the gateway's clock: now, the position of the time slider, or when contact was lost.

import { hasPast, route } from "./route.js";
import { observable } from "./ui.js";

/** The `Date` header has whole seconds only, so a clock difference smaller than this is ignored. */
const TOLERANCE_MS = 3000;
const WITH_ZONE = /^\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-]\d\d:\d\d)$/;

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

/** While the connection is lost, when the gateway was last heard. What the page shows is of that time. */
export const heardUntil = observable(null);

/** `{at, time}`: the last value of `?at=` that the gateway was asked about, and the time that it stands for. */
export const lookedUp = observable(null);

/** The time that a value of `?at=` stands for, or null if only the gateway can say, as for `5m` or a position. */
export function timeOf(at) {
  if (lookedUp.get()?.at === at) return lookedUp.get().time;
  return WITH_ZONE.test(at) && Date.parse(at) <= now() ? Date.parse(at) : null;
}

/** The past time in the URL's `at` parameter, or null for the present. */
export function usePast() {
  const { parts, query } = route.use();
  lookedUp.use();
  return query.at && hasPast(parts) ? timeOf(query.at) : null;
}

export function useInstant() {
  const [present, past, heard] = [useNow(), usePast(), heardUntil.use()];
  return past ?? heard ?? present;
}
