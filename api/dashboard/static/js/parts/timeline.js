// An experiment's attempts, as bars on the nodes that ran them.

import { useInstant } from "../clock.js";
import { clockTime, duration } from "../format.js";
import { nodeLink, refLink } from "../route.js";
import { html } from "../ui.js";
import { Icon } from "./icon.js";
import { Empty } from "./layout.js";

const MAX_BARS = 600;
const ROOMY_LANES = 24;

/** An attempt's outcome as a job state. One that Rota stopped or lost shows as cancelled, not as failed. */
export function outcomeOf({ reason, declined, exit_code: exitCode, ended_at: endedAt }, job) {
  if (!endedAt) return job.state;
  if (reason === "exit" && exitCode === 0) return "succeeded";
  return declined || ["cancelled", "preempted", "node_lost", "pruned"].includes(reason) ? "cancelled" : "failed";
}

function barsOf(jobs, now) {
  const bars = jobs.flatMap((job) => job.attempts.flatMap((attempt) => {
    const [start, end] = [Date.parse(attempt.placed_at), attempt.ended_at ? Date.parse(attempt.ended_at) : now];
    return attempt.ranks.map(({ node, rank }) => ({ job, attempt, node, rank, start, end: Math.max(start, end) }));
  }));
  return bars.sort((a, b) => a.start - b.start).slice(-MAX_BARS);
}

/** The bars by node, each put in the first row (`lane`) of its node that is free when it starts. */
function byNode(bars) {
  const nodes = new Map();
  for (const bar of bars) {
    if (!nodes.has(bar.node)) nodes.set(bar.node, { name: bar.node, ends: [], bars: [] });
    const node = nodes.get(bar.node);
    const free = node.ends.findIndex((end) => end <= bar.start);
    const lane = free < 0 ? node.ends.length : free;
    node.ends[lane] = bar.end;
    node.bars.push({ ...bar, lane });
  }
  return [...nodes.values()].sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
}

export function Timeline({ jobs }) {
  const bars = barsOf(jobs, useInstant());
  if (!bars.length) return html`<${Empty} title="Nothing has started yet" />`;
  const nodes = byNode(bars);
  const from = bars[0].start;
  const span = Math.max(1000, ...bars.map(({ end }) => end - from));
  const lanes = nodes.reduce((count, { ends }) => count + ends.length, 0);
  const lanePx = lanes > ROOMY_LANES ? 8 : 20;
  const share = (ms) => `${(100 * ms) / span}%`;

  function bar({ job, attempt, rank, start, end, lane }) {
    const state = outcomeOf(attempt, job);
    const reason = attempt.declined ? "declined" : attempt.reason;
    const title = `${job.name}, attempt ${attempt.number}: ${reason && reason !== "exit" ? reason : state}, ${duration((end - start) / 1000)}`;
    const style = { left: share(start - from), width: share(end - start), top: `${lane * lanePx}px`, height: `${lanePx - 2}px` };
    return html`<a key=${`${job.id} ${attempt.number} ${rank}`} class="bar" data-state=${state} style=${style} title=${title}
      aria-label=${title} tabindex="-1" href=${refLink(job.id, { attempt: attempt.number })}>
      ${lanePx > 8 && html`<${Icon} name=${state} />${job.name}`}
    </a>`;
  }

  return html`<div class="timeline" tabindex="0">
    ${nodes.map((node) => html`<div class="timeline-node" key=${node.name}>
      <a href=${nodeLink(node.name)}>${node.name}</a>
      <div style=${{ height: `${node.ends.length * lanePx}px` }}>${node.bars.map(bar)}</div>
    </div>`)}
    <div class="timeline-axis quiet">${[0, 0.25, 0.5, 0.75, 1].map((part) => html`<span>${clockTime(from + part * span)}</span>`)}</div>
  </div>`;
}
