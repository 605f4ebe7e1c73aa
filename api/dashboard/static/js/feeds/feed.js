// Hooks that tie a request or a socket to a component's lifetime. Each returns `{data, problem, outdated}`.

import { get } from "../http.js";
import { route } from "../route.js";
import { recoveries, retryDelay } from "../socket.js";
import { observable, useEffect, useLayoutEffect, useMemo, useRedraw, useRef, useState } from "../ui.js";

/** How long the answer to an earlier question stays while the next loads, so that the slider does not blank the page. */
const GRACE_MS = 2000;

/** How many feeds still show data of another instant than the one in the URL. */
export const behind = observable(0);

/**
 * Calls `open({publish, fail, stall, signal})` whenever `keys` or `versions` change. `open` may return a function that
 * cleans up. `keys` are the question: after they change, the last data is `outdated`, and is soon dropped. After a
 * change of `versions`, it stays until new data arrives.
 */
export function useFeed(open, keys, versions = []) {
  const question = useMemo(() => ({ at: route.get().query.at }), keys);
  const state = useRef({ question });
  const redraw = useRedraw();

  useLayoutEffect(() => {
    const ending = new AbortController();
    const { signal } = ending;
    const set = (next) => {
      if (signal.aborted) return;
      state.current = { ...next, question };
      redraw();
    };
    const isAnswered = () => state.current.question === question;
    const grace = setTimeout(() => isAnswered() || set({}), GRACE_MS);
    const stall = (problem) => (isAnswered() && state.current.data !== undefined) || set({ problem });
    const close = open({ publish: (data) => set({ data }), fail: (problem) => set({ problem }), stall, signal });
    return () => {
      ending.abort();
      clearTimeout(grace);
      close?.();
    };
  }, [question, ...versions]);

  const { data, problem, question: answered } = state.current;
  const outdated = answered !== question;
  const isBehind = data !== undefined && outdated && answered.at !== question.at;
  useLayoutEffect(() => {
    if (!isBehind) return undefined;
    behind.set(behind.get() + 1);
    return () => behind.set(behind.get() - 1);
  }, [isBehind]);
  return { data, problem: outdated ? undefined : problem, outdated };
}

/** Runs `load`, and retries with backoff while the gateway is unavailable. */
export async function persist(load, { fail, stall, signal }) {
  for (let failures = 0; !signal.aborted; failures++) {
    try {
      return await load();
    } catch (problem) {
      if (!problem.passing) return fail(problem);
      stall(problem);
      await new Promise((resolve) => setTimeout(resolve, retryDelay(failures)));
    }
  }
}

/** The response to one request, fetched again when the path, query or `version` changes, or after a reconnection. */
export function useAnswer(path, query = {}, version = null, load = get) {
  return useFeed((feed) => {
    if (path) persist(async () => feed.publish(await load(path, query, feed.signal)), feed);
    else feed.publish(undefined);
  }, [path, JSON.stringify(query)], [version, recoveries.use()]);
}

/** A number that goes up `gapMs` after each new `answer`, for answers that change with time alone. Null stops it. */
export function useRefresh(answer, gapMs) {
  const [count, setCount] = useState(0);
  useEffect(() => {
    if (!gapMs || !answer) return undefined;
    const timer = setInterval(() => document.hidden || (clearInterval(timer), setCount((before) => before + 1)), gapMs);
    return () => clearInterval(timer);
  }, [answer, gapMs]);
  return count;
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
