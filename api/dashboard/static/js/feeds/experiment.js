// One experiment, or one of its jobs: live, or at a past instant.

import { now } from "../clock.js";
import { get, page, pathOf } from "../http.js";
import { listen } from "../socket.js";
import { listenToQueue } from "./cluster.js";
import { persist, throttled, useFeed } from "./feed.js";

/** How many jobs are kept with their attempts: at first the first ones, later those that changed last. */
const DETAILED_JOBS = 1000;
const FIRST_JOBS = 300;
export const MAX_ROWS = 200_000;
const ROWS_A_PAGE = 25_000;
const RELOAD_GAP_MS = 3000;
const WHY_GAP_MS = 2000;
const COUNTDOWNS = [[/\dm?s\b/, WHY_GAP_MS], [/\d[mhd]\b/, 20_000]];

const rowOf = ({ id, name, state, params, metrics, reason }) => ({ id, name, state, params, metrics, pruned: reason === "pruned" });
const sizeOf = (experiment) => experiment.groups.reduce((total, group) => total + group.size, 0);

/** Every job as a row of the results table, in the file's order, and the recent ones in full. */
class Jobs {
  rows = [];
  detailed = new Map();
  /** A counter of changes. `rows` is changed in place, since copying 100,000 rows each time would be too slow. */
  version = 0;
  #places = new Map();

  put(rows) {
    for (const row of rows) {
      if (!this.#places.has(row.id)) this.#places.set(row.id, this.rows.length);
      this.rows[this.#places.get(row.id)] = row;
    }
    this.version++;
  }

  change(jobs) {
    for (const job of jobs) {
      this.detailed.delete(job.id);
      this.detailed.set(job.id, job);
    }
    for (const id of this.detailed.keys()) {
      if (this.detailed.size <= DETAILED_JOBS) break;
      this.detailed.delete(id);
    }
    this.put(jobs.filter(({ id }) => this.#places.has(id)).map(rowOf));
  }
}

/** The experiment, with a `Jobs` as its `jobs`. The first jobs arrive at once, and the rest load afterwards. */
export function useExperiment(id, at) {
  return useFeed((feed) => {
    const jobs = new Jobs();
    let experiment;
    let size = 0;
    let changedSince = null;
    const publish = () => feed.publish({ ...experiment, jobs });

    async function loadRows() {
      let [cursor, count] = [null, 0];
      do {
        changedSince = new Map();
        const found = await page(`${pathOf(id)}/results`, { at, cursor, limit: ROWS_A_PAGE }, feed.signal);
        jobs.put(found.items.map((row) => changedSince.get(row.id) ?? row));
        [cursor, count, changedSince] = [found.cursor, count + found.items.length, null];
        publish();
      } while (cursor && count < MAX_ROWS);
    }
    const reload = throttled(() => persist(loadRows, feed), RELOAD_GAP_MS, feed.signal);

    function onMessage(message) {
      experiment = message.experiment;
      const whole = message.type === "snapshot";
      if (whole) {
        jobs.detailed.clear();
        jobs.put(experiment.jobs.map(rowOf));
      }
      jobs.change(experiment.jobs);
      experiment.jobs.forEach((job) => changedSince?.set(job.id, rowOf(job)));
      const hasGrown = sizeOf(experiment) > size;
      size = sizeOf(experiment);
      if (message.more || (whole ? size > experiment.jobs.length : hasGrown)) reload();
      publish();
    }

    return follow(id, at, { limit: FIRST_JOBS }, onMessage, feed);
  }, [id, at]);
}

function follow(id, at, query, onMessage, feed) {
  const path = pathOf(id);
  if (!at) return listen(path, { query: () => query, onMessage, onProblem: feed.fail });
  const load = async () => onMessage({ type: "snapshot", experiment: await get(path, { ...query, at }, feed.signal) });
  return void persist(load, feed);
}

/** `{experiment, job}` for one job. `job` is null if `name` is that of a whole grid. */
export function useJob(id, name, at) {
  return useFeed((feed) => {
    let stop;
    persist(async () => {
      const ref = pathOf(`${id}/${name}`);
      const ask = (path) => get(path, { at, limit: 1 }, feed.signal);
      let [experiment, job] = await Promise.all([ask(pathOf(id)), ask(ref)]);
      const seen = (fresh) => ({ ...fresh, seenAt: at ? Infinity : now() });
      job = seen(job);
      feed.publish({ experiment, job: job.groups ? null : job });
      if (at || job.groups || feed.signal.aborted) return;
      stop = follow(id, at, { job: name }, (message) => {
        const fresh = message.experiment.jobs.find((each) => each.name === name);
        experiment = { ...experiment, removed: message.experiment.removed, ended_at: message.experiment.ended_at };
        if (fresh) job = seen(fresh);
        feed.publish({ experiment, job });
      }, feed);
    }, feed);
    return () => stop?.();
  }, [id, name, at]);
}

/** Why a job waits. The answer depends on the whole cluster, so it is fetched again when the cluster changes. */
export function useWhy(ref, at, state) {
  return useFeed((feed) => {
    let timer;
    async function load() {
      const why = await get(`${pathOf(ref)}/why`, { at }, feed.signal);
      feed.publish(why);
      // An answer with a duration in it, such as a retry's countdown, changes with time alone.
      const [, gapMs] = COUNTDOWNS.find(([pattern]) => pattern.test(why.summary)) ?? [];
      clearTimeout(timer);
      if (gapMs && !at) timer = setTimeout(ask, gapMs);
    }
    const ask = throttled(() => persist(load, feed), WHY_GAP_MS, feed.signal);
    let last;
    ask();
    if (at) return undefined;
    return listenToQueue((message) => {
      const { position, idle_gpus } = message.cluster ?? message;
      const seen = `${position} ${idle_gpus.length}`;
      if (seen !== last) ask();
      last = seen;
    });
  }, [ref, at, state]);
}
