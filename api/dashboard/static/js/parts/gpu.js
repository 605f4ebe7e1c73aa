// One GPU: who holds it, and how busy it really is.

import { bytes, duration, percent } from "../format.js";
import { refLink } from "../route.js";
import { seriesOf } from "../theme.js";
import { html } from "../ui.js";
import { Icon } from "./icon.js";

export const isUp = (node) => node.state !== "unreachable" && node.state !== "lost";

export const takesWork = (node) => node.state === "ready" && !node.short_of_disk;

/** A GPU's reading, or null if its node's readings are stale and must not be shown as live. */
export const readingOf = (node, gpu) => (node.stale ? null : gpu.reading);

export const holdersOf = (node, gpu) => node.jobs.filter(({ gpus }) => gpus.includes(gpu.index));

export const idleKeys = (idleGpus) => new Set(idleGpus.map(({ node, index }) => `${node}/${index}`));

/**
 * A GPU's condition: "unhealthy", "outside" (used outside Rota), "idle" (allocated but unused), "held" (allocated),
 * "free", or "off" (free, but its node takes no jobs).
 */
export function conditionOf(node, gpu, idle) {
  if (!gpu.healthy) return "unhealthy";
  if (gpu.free < 1 && !gpu.taken) return idle.size && idle.has(`${node.name}/${gpu.index}`) ? "idle" : "held";
  return gpu.taken ? "outside" : takesWork(node) ? "free" : "off";
}

export const WORDS = {
  unhealthy: "unhealthy",
  outside: "used outside Rota",
  idle: "held but idle",
  held: "held",
  free: "free",
  off: "takes no work",
};

const BRIEF = { unhealthy: "fault", outside: "outside", free: "free", off: "off" };

export function GpuTile({ node, gpu, idle }) {
  const [condition, holders, reading] = [conditionOf(node, gpu, idle), holdersOf(node, gpu), readingOf(node, gpu)];
  const [first] = holders;
  const title = [
    `GPU ${gpu.index}, ${gpu.model}: ${WORDS[condition]}`,
    ...holders.map(({ job, user }) => `${job} of ${user}`),
    reading && `${percent(reading.utilization)} busy, ${bytes(reading.memory_bytes)} of ${bytes(reading.memory_total_bytes)}`,
  ].filter(Boolean).join("\n");
  if (BRIEF[condition]) {
    return html`<span class="gpu" data-condition=${condition} title=${title} role="img" aria-label=${title}>
      ${condition === "unhealthy" && html`<${Icon} name="failed" />`}<small>${BRIEF[condition]}</small>
    </span>`;
  }
  const style = { "--holder": `var(--${first ? seriesOf(first.user) : "faint"})`, "--busy": `${(reading?.utilization ?? 0) * 100}%` };
  return html`<a class="gpu" data-condition=${condition} title=${title} aria-label=${title} style=${style}
    href=${first && refLink(first.job)} tabindex="-1">
    <small>${holders.length > 1 ? `${holders.length} jobs` : (first?.user ?? "held")}</small>
    <b>${condition === "idle" ? html`idle<span class="wide"> ${duration(gpu.idle_seconds).split(" ")[0]}</span>` : percent(reading?.utilization)}</b>
  </a>`;
}
