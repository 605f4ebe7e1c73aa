// Hooks that tie a request or a socket to a component's lifetime. Each returns `{data, problem}`.

import { get } from "../http.js";
import { recoveries, retryDelay } from "../socket.js";
import { useLayoutEffect, useRedraw, useRef } from "../ui.js";

/**
 * Calls `open({publish, fail, signal})` whenever `keys` change. `open` may return a function that cleans up. The
 * last data stays until new data arrives, so that moving the time slider does not blank the page.
 */
export function useFeed(open, keys) {
  const state = useRef({});
  const redraw = useRedraw();
  useLayoutEffect(() => {
    const ending = new AbortController();
    const { signal } = ending;
    const set = (next) => {
      if (signal.aborted) return;
      state.current = next;
      redraw();
    };
    const close = open({ publish: (data) => set({ data }), fail: (problem) => set({ problem }), signal });
    return () => {
      ending.abort();
      close?.();
    };
  }, keys);
  return state.current;
}

/** Runs `load`, and retries with backoff while the gateway is unavailable. */
export async function persist(load, { fail, signal }) {
  for (let failures = 0; !signal.aborted; failures++) {
    try {
      return await load();
    } catch (problem) {
      if (!problem.passing) return fail(problem);
      await new Promise((resolve) => setTimeout(resolve, retryDelay(failures)));
    }
  }
}

/** The response to one request, fetched again when the path, query or `version` changes, or after a reconnection. */
export function useAnswer(path, query = {}, version = null, load = get) {
  const keys = [path, JSON.stringify(query), version, recoveries.use()];
  return useFeed((feed) => {
    if (path) persist(async () => feed.publish(await load(path, query, feed.signal)), feed);
    else feed.publish(undefined);
  }, keys);
}

/** A function that runs `action` soon, but never twice within `gapMs`, nor while it is still running. */
export function throttled(action, gapMs, signal) {
  let [wanted, busy] = [false, false];
  return async () => {
    wanted = true;
    if (busy) return;
    busy = true;
    while (wanted && !signal.aborted) {
      wanted = false;
      await action();
      await new Promise((resolve) => setTimeout(resolve, gapMs));
    }
    busy = false;
  };
}
