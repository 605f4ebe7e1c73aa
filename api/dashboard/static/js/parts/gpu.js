// One GPU: who holds it, what is left of it, and how busy it really is.

import { amount, bytes, duration, percent, sum } from "../format.js";
import { nodeLink, refLink } from "../route.js";
import { seriesOf } from "../theme.js";
import { html, useMemo } from "../ui.js";
import { Icon } from "./icon.js";
import { OTHERS } from "./state.js";
import { groupBy } from "./why.js";

export const isUp = (node) => node.state !== "unreachable" && node.state !== "lost";

export const takesWork = (node) => node.state === "ready" && !node.short_of_disk;

/** A GPU's reading, or null if its node's readings are stale and must not be shown as live. */
export const readingOf = (node, gpu) => (node.stale ? null : gpu.reading);

/** Allocations are in thousandths. This removes the error of adding them up as fractions. */
export const exact = (quantity) => Math.round(quantity * 1000) / 1000;

/** A GPU's shares, as `{job, user, share}`. What is held in projects that the user may not see has neither. */
export function sharesOf(node, gpu) {
  return (gpu.shares ??= findShares(node, gpu)); // each view of the cluster asks, and a changed node is a new object
}

function findShares(node, gpu) {
  const seen = node.jobs.filter(({ gpus }) => gpus.includes(gpu.index)).map(({ job, user, gpu_share: share }) => ({ job, user, share }));
  const rest = gpu.healthy && !gpu.taken ? exact(1 - gpu.free - sum(seen, ({ share }) => share)) : 0;
  return rest > 0 ? [...seen, { job: null, user: null, share: rest }] : seen;
}

/** How many GPUs a list of idle ones has. It lists a shared GPU once for each holder. */
export const countIdle = (idle) => new Set(idle.map(({ node, index }) => `${node}/${index}`)).size;

/** What the cluster knows beyond its nodes: the idle GPUs as `node/index`, and the reservations by node. */
export function useMarks(cluster) {
  const { idle_gpus: idle = [], reserved = [] } = cluster ?? {};
  return useMemo(() => ({
    idle: new Set(idle.map(({ node, index }) => `${node}/${index}`)),
    reserved: new Map(groupBy(reserved, ({ node }) => node)),
  }), [cluster?.idle_gpus, cluster?.reserved]);
}

export const reservationOf = (node, gpu, marks) => marks.reserved.get(node.name)?.find(({ gpus }) => gpus.includes(gpu.index));
export const reservedFor = ({ job }) => `reserved for ${job ?? "another project"}`;

/** The share of a GPU that a new job could get. */
export const freeShare = (node, gpu, marks) => (takesWork(node) && !reservationOf(node, gpu, marks) ? gpu.free : 0);

/**
 * A GPU's condition: "unhealthy", "outside" (used outside Rota), "idle" (allocated but unused), "held" (allocated, at
 * least in part), "reserved" (for a waiting job), "free", or "off" (free, but its node takes no jobs).
 */
export function conditionOf(node, gpu, marks) {
  if (!gpu.healthy) return "unhealthy";
  if (gpu.taken) return "outside";
  if (gpu.free < 1) return marks.idle.size && marks.idle.has(`${node.name}/${gpu.index}`) ? "idle" : "held";
  return !takesWork(node) ? "off" : reservationOf(node, gpu, marks) ? "reserved" : "free";
}

export const NO_PAST_IDLENESS = "How long a GPU had been idle is not kept for the past, so none is marked as idle. Its load is that of the time.";

export const WORDS = {
  unhealthy: "unhealthy",
  outside: "used outside Rota",
  idle: "held but idle",
  held: "held",
  free: "free",
  off: "takes no work",
};

/** What becomes of the part of a GPU that nobody holds. */
export function restOf(node, gpu, marks) {
  const reservation = reservationOf(node, gpu, marks);
  return !takesWork(node) ? WORDS.off : reservation ? reservedFor(reservation) : WORDS.free;
}

const BRIEF = { unhealthy: "fault", outside: "outside", free: "free", off: "off" };

export const colourOfHolder = (user) => (user ? seriesOf(user) : "faint");

export function GpuTile({ node, gpu, marks }) {
  const [condition, shares, reading] = [conditionOf(node, gpu, marks), sharesOf(node, gpu), readingOf(node, gpu)];
  const isShared = shares.some(({ share }) => share < 1);
  const title = [
    `GPU ${gpu.index}, ${gpu.model}: ${WORDS[condition] ?? restOf(node, gpu, marks)}`,
    ...shares.map(({ job, user, share }) => `${isShared ? `${amount(share)} by ` : ""}${job ? `${job} of ${user}` : OTHERS}`),
    isShared && gpu.free > 0 && `${amount(gpu.free)} ${restOf(node, gpu, marks)}`,
    reading?.utilization != null && `${percent(reading.utilization)} busy, ${bytes(reading.memory_bytes)} of ${bytes(reading.memory_total_bytes)}`,
  ].filter(Boolean).join("\n");
  if (BRIEF[condition]) {
    return html`<span class="gpu" data-condition=${condition} title=${title} role="img" aria-label=${title}>
      ${condition === "unhealthy" && html`<${Icon} name="failed" />`}<small>${BRIEF[condition]}</small>
    </span>`;
  }
  const { job, user } = condition === "reserved" ? reservationOf(node, gpu, marks) : (shares[0] ?? {});
  const href = job && !isShared ? refLink(job) : nodeLink(node.name);
  const style = { "--holder": `var(--${colourOfHolder(user)})`, "--busy": `${isShared ? 0 : (reading?.utilization ?? 0) * 100}%` };
  const who = shares.length > 1 ? `${shares.length} shares` : (user ?? "others");
  const load = condition === "idle" ? html`idle<span class="wide"> ${duration(gpu.idle_seconds).split(" ")[0]}</span>` : percent(reading?.utilization);
  const left = freeShare(node, gpu, marks);
  return html`<a class="gpu" data-condition=${condition} title=${title} aria-label=${title} style=${style} href=${href} tabindex="-1">
    <small>${condition === "reserved" ? "reserved" : who}</small>
    <b>${condition === "reserved" ? (job ?? "others") : left > 0 && condition === "held" ? html`${amount(left)}<span class="wide"> free</span>` : load}</b>
    ${isShared && html`<span class="shares">${shares.map((each) => html`
      <i style=${{ width: `${each.share * 100}%`, background: `var(--${colourOfHolder(each.user)})` }} />`)}</span>`}
  </a>`;
}
