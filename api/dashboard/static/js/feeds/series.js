// Readings and metrics over time, in series that never grow past a bound.

import { now } from "../clock.js";
import { get, pathOf } from "../http.js";
import { listen } from "../socket.js";
import { persist, useFeed } from "./feed.js";

const MAX_POINTS = 1200;
const BACKLOG_POINTS = 600;
const MAX_METRICS = 24;
/** A socket resumes a little early, since a series drops what it already has. */
const OVERLAP_MS = 10_000;

export const iso = (time) => new Date(time).toISOString();

/** Points in order of their `time`. When it is full it drops every other one, and takes half as many from then on. */
export class Series {
  points = [];
  #stride = 1;
  #seen = 0;

  add(point) {
    const last = this.points.at(-1);
    // One sample can bring many steps of a metric, all with the same time.
    if (last && !(point.time > last.time || (point.time === last.time && point.step > last.step))) return;
    if (this.#seen++ % this.#stride) this.points.pop();
    this.points.push(point);
    if (this.points.length > MAX_POINTS) {
      this.points = this.points.filter((_, index) => index % 2 === 0);
      this.#stride *= 2;
    }
  }
}

function add(all, key, point, limit = Infinity) {
  if (!all.has(key) && all.size < limit) all.set(key, new Series());
  all.get(key)?.add({ ...point, time: Date.parse(point.time) });
}

/** A Series for each rank of one attempt. */
export function useRankSeries(ref, attempt, until) {
  const since = attempt.placed_at;
  return useFeed((feed) => {
    const ranks = new Map();
    let latest = Date.parse(since);
    const take = (points) => {
      for (const point of points.filter((each) => each.attempt === attempt.number)) {
        add(ranks, point.rank, point);
        latest = Math.max(latest, Date.parse(point.time));
      }
      feed.publish({ ranks });
    };
    const path = `${pathOf(ref)}/resources`;
    if (until) return void persist(async () => take(await get(path, { since, until: iso(until), points: BACKLOG_POINTS, limit: 10_000 }, feed.signal)), feed);
    const query = () => ({ since: iso(latest - OVERLAP_MS), points: BACKLOG_POINTS });
    return listen(path, { query, onMessage: ({ points = [] }) => take(points), onProblem: feed.fail });
  }, [ref, since, until]);
}

/** For each job, a Map of a Series for each metric. The jobs are of one experiment. */
export function useCurves(jobs, until) {
  const refs = jobs.map(({ id }) => id).sort();
  const live = !until && jobs.some(({ state }) => ["starting", "running", "paused", "stopping"].includes(state));
  return useFeed((feed) => {
    const curves = new Map(refs.map((ref) => [ref, new Map()]));
    let [stop, latest] = [null, now()];

    async function load(ref) {
      for (const [name, points] of Object.entries(await get(`${pathOf(ref)}/curves`, {}, feed.signal))) {
        const shown = points.filter(({ time }) => !until || Date.parse(time) <= until);
        shown.forEach((point) => add(curves.get(ref), name, point, MAX_METRICS));
      }
    }

    function onMessage({ metrics = [] }) {
      const wanted = metrics.filter(({ job }) => curves.has(job));
      wanted.forEach(({ job, name, ...point }) => add(curves.get(job), name, point, MAX_METRICS));
      latest = now();
      if (wanted.length) feed.publish({ curves });
    }

    persist(async () => {
      await Promise.all(refs.map(load));
      feed.publish({ curves });
      if (!live || feed.signal.aborted) return;
      const path = `${pathOf(refs.length === 1 ? refs[0] : refs[0].split("/")[0])}/resources`;
      stop = listen(path, { query: () => ({ since: iso(latest - OVERLAP_MS) }), onMessage });
    }, feed);
    return () => stop?.();
  }, [refs.join(), until, live]);
}
