// Resource readings and metrics over time, in series of bounded size.

import { get, pathOf } from "../http.js";
import { listen } from "../socket.js";
import { persist, useFeed } from "./feed.js";

const MAX_POINTS = 1200;
const BACKLOG_POINTS = 600;
const MAX_METRICS = 24;
/** A socket resumes this much before its last point. That is harmless, since a `Series` ignores repeats. */
const OVERLAP_MS = 10_000;

export const iso = (time) => new Date(time).toISOString();

/** Points ordered by `time`. When the series is full, it drops every other point and halves its sampling rate. */
export class Series {
  points = [];
  /** Whether a metric's last value was NaN or infinite. */
  hasDiverged = false;
  #stride = 1;
  #seen = 0;

  add(point) {
    const last = this.points.at(-1);
    // One sample can bring many steps of a metric with the same time. Without steps, keep only the last value.
    if (point.time === last?.time && point.step == null) return void (this.points[this.points.length - 1] = point);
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
  const series = all.get(key);
  if (series) series.hasDiverged = point.value === null;
  if (point.value !== null) series?.add({ ...point, time: Date.parse(point.time) });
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

/** For each job, a Map from metric name to one attempt's Series. Ended jobs are followed too, since their last points arrive late. */
export function useCurves(jobs, attempt, until) {
  const refs = jobs.map(({ id }) => id).sort();
  return useFeed((feed) => {
    const curves = new Map();

    function take(ref, message) {
      if (message.type === "snapshot") curves.set(ref, new Map());
      for (const [name, points] of Object.entries(message.curves)) {
        points.forEach((point) => add(curves.get(ref), name, point, MAX_METRICS));
      }
      if (curves.size === refs.length) feed.publish({ curves });
    }

    function open(ref) {
      const path = `${pathOf(ref)}/curves`;
      if (!until) return listen(path, { query: () => ({ attempt }), onMessage: (message) => take(ref, message), onProblem: feed.fail });
      return void persist(async () => take(ref, { type: "snapshot", curves: await get(path, { attempt, until: iso(until) }, feed.signal) }), feed);
    }

    if (!refs.length) feed.publish({ curves });
    const stops = refs.map(open);
    return () => stops.forEach((stop) => stop?.());
  }, [refs.join(), attempt, until]);
}
