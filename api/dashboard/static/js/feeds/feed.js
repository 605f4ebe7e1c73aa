// Hooks that tie a request or a socket to a component's life. Each gives `{data, problem}`.

import { get } from "../http.js";
import { recoveries, retryDelay } from "../socket.js";
import { useLayoutEffect, useRedraw, useRef } from "../ui.js";

/**
 * Runs `open({publish, fail, signal})` whenever `keys` change. It may return a function that closes it.
 * The last data stays until the next comes, so that moving the time slider does not blank the page.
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

/** Runs `load`, and again while the gateway is away. */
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

/** One answer, asked for again when the question or `version` changes, or a lost connection comes back. */
export function useAnswer(path, query = {}, version = null, load = get) {
  const keys = [path, JSON.stringify(query), version, recoveries.use()];
  return useFeed((feed) => {
    if (path) persist(async () => feed.publish(await load(path, query, feed.signal)), feed);
    else feed.publish(undefined);
  }, keys);
}

/** `action`, run soon after it is asked for, but never twice within `gapMs` nor while it is still running. */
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
