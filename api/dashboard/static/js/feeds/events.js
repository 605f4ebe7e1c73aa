// The audit trail, newest first: pages of the past, and each event as it happens.

import { allPages, get, page } from "../http.js";
import { listen } from "../socket.js";
import { persist, throttled, useAnswer, useFeed } from "./feed.js";

const PAGE = 300;
/** The list drops its oldest events beyond this many, unless the user has scrolled further back. */
const KEPT = 2000;
const CHANGE_GAP_MS = 500;

export const positionOf = (event) => Number(event.sequence);

/** `{items, arrived, more, all}`, where `more` loads older events if there are any, and `all` fetches every one. */
export function useEvents(filters) {
  return useFeed((feed) => {
    let [items, kept, cursor, stop, arrived] = [[], KEPT, null, null, 0];
    const publish = () => feed.publish({ items, arrived, more: cursor && more, all: () => allPages("events", { ...filters, order: "desc" }) });
    const older = (query) => page("events", { ...filters, order: "desc", limit: PAGE, ...query }, feed.signal);

    const more = throttled(() => cursor && persist(async () => {
      const oldest = items.at(-1);
      // `cursor === true` means that old events were dropped, so continue from the oldest remaining one's time.
      const found = await older(cursor === true ? { until: oldest.time, limit: KEPT } : { cursor });
      items.push(...found.items.filter((event) => positionOf(event) < positionOf(oldest)));
      [kept, cursor] = [Math.max(kept, items.length + KEPT), found.cursor];
      publish();
    }, feed), 0, feed.signal);

    persist(async () => {
      const { position } = await get("status", {}, feed.signal);
      ({ items, cursor } = await older());
      publish();
      if (filters.until || feed.signal.aborted) return;
      let next = Math.max(position, items.length ? positionOf(items[0]) : 0) + 1;
      stop = listen("events", {
        query: () => ({ ...filters, since: null, from: next }),
        onProblem: feed.fail,
        onMessage(event) {
          next = positionOf(event) + 1;
          items.unshift(event);
          arrived++;
          if (items.length > kept) [items.length, cursor] = [kept, true];
          publish();
        },
      });
    }, feed);
    return () => stop?.();
  }, [JSON.stringify(filters)]);
}

/** A number that changes after each event that matches the filters. It is undefined at first. */
function useChanges(filters) {
  return useFeed((feed) => {
    let stop;
    persist(async () => {
      let { position } = await get("status", {}, feed.signal);
      if (feed.signal.aborted) return;
      const publish = throttled(() => feed.publish(position), CHANGE_GAP_MS, feed.signal);
      publish();
      stop = listen("events", {
        background: true,
        query: () => ({ ...filters, from: position + 1 }),
        onMessage(event) {
          position = positionOf(event);
          publish();
        },
      });
    }, feed);
    return () => stop?.();
  }, [JSON.stringify(filters)]).data;
}

/** The response to a request, fetched again after each event that matches the filters. */
export function useCurrent(path, filters, version = null, query = {}) {
  const position = useChanges(filters);
  return useAnswer(position === undefined ? null : path, query, `${position} ${version}`);
}
