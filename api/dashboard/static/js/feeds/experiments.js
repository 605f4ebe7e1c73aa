// The list of experiments: pages from the history, updated by the cluster's live changes.

import { allPages, page } from "../http.js";
import { recoveries } from "../socket.js";
import { listenToQueue, stateOf, withExperiments } from "./cluster.js";
import { persist, throttled, useFeed } from "./feed.js";

const PAGE = 200;
const RELOAD_GAP_MS = 1000;

/** `{items, more, all}`, where `more` loads the next page if there is one, and `all` fetches every one. */
export function useExperiments(filters) {
  return useFeed((feed) => {
    let [items, cursor, changedSince] = [[], null, new Map()];
    const publish = () => feed.publish({ items, more: cursor && more, all: () => allPages("experiments", filters) });

    // A live change that arrived while a page was loading overrides that page's version of the experiment.
    const load = (query, before) => persist(async () => {
      changedSince = new Map();
      const found = await page("experiments", { ...filters, ...query }, feed.signal);
      items = withExperiments(before(), found.items.map((each) => changedSince.get(each.id) ?? each));
      cursor = found.cursor;
      changedSince = null;
      publish();
    }, feed);
    const more = throttled(() => cursor && load({ limit: PAGE, cursor }, () => items), 0, feed.signal);
    const again = () => load({ limit: Math.max(PAGE, items.length) }, () => []);
    const reload = throttled(again, RELOAD_GAP_MS, feed.signal);

    reload();
    if (filters.at) return undefined;

    // Only the gateway can apply the filters, so reload whenever an experiment is new or changes its state.
    const states = new Map();
    return listenToQueue(({ type, experiments }) => {
      if (type === "snapshot" || experiments.some((each) => states.get(each.id) !== stateOf(each))) reload();
      for (const each of experiments) {
        changedSince?.set(each.id, each);
        if (each.ended_at) states.delete(each.id);
        else states.set(each.id, stateOf(each));
      }
      const fresh = new Map(experiments.map((each) => [each.id, each]));
      if (!items.some(({ id }) => fresh.has(id))) return;
      items = items.map((each) => fresh.get(each.id) ?? each);
      publish();
    });
  }, [JSON.stringify(filters)], [recoveries.use()]);
}
