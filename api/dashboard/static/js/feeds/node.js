// A node's readings over a sliding time window.

import { now } from "../clock.js";
import { page } from "../http.js";
import { recoveries } from "../socket.js";
import { persist, useFeed } from "./feed.js";
import { iso } from "./series.js";

const POINTS = 500;

/** A node's stored readings, extended with each new reading of the live `node`. */
export function useNodePoints(node, seconds, until) {
  const spanMs = seconds * 1000;

  // Downsample as points arrive: the last point is always the newest, and those before it are evenly spaced.
  function add(points, point) {
    const time = Date.parse(point.time);
    if (time <= points.at(-1)?.time) return;
    if (points.at(-1)?.time - points.at(-2)?.time < spanMs / POINTS) points.pop();
    points.push({ ...point, time });
    while (points[0].time < time - spanMs) points.shift();
  }

  const { data: points } = useFeed((feed) => void persist(async () => {
    const end = until ?? now();
    const [path, found] = [`nodes/${encodeURIComponent(node.name)}/resources`, []];
    let cursor;
    do {
      const next = await page(path, { since: iso(end - spanMs), until: iso(end), points: POINTS, cursor }, feed.signal);
      next.items.forEach((point) => add(found, point));
      cursor = next.cursor;
    } while (cursor);
    feed.publish(found);
  }, feed), [node.name, seconds, until], [recoveries.use()]);

  if (points && !until && !node.stale) {
    add(points, { ...node.reading, time: node.sampled_at, gpus: node.gpus.flatMap(({ reading }) => reading ?? []) });
  }
  return points ?? [];
}
