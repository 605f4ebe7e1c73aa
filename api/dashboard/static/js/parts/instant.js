// Holds a page back until its `?at=` is one known instant, so that the time shown is the time of the data.

import { lookedUp, timeOf } from "../clock.js";
import { useAnswer } from "../feeds/feed.js";
import { hasPast, route, setQuery } from "../route.js";
import { html, useLayoutEffect } from "../ui.js";
import { Pending } from "./layout.js";

export function AtInstant({ children }) {
  const { parts, query: { at } } = route.use();
  lookedUp.use();
  const isKnown = !at || !hasPast(parts) || timeOf(at) !== null;
  const { data, problem, outdated } = useAnswer(isKnown ? null : "instant", { at });

  useLayoutEffect(() => {
    if (isKnown || !data || outdated) return;
    // A position stays in the URL. An age, such as `5m`, would mean another instant at each request.
    const fixed = /^\d+$/.test(at) ? at : data.time;
    lookedUp.set({ at: fixed, time: Date.parse(data.time) });
    setQuery({ at: fixed });
  }, [data]);

  return isKnown ? children : html`<${Pending} problem=${problem} />`;
}
