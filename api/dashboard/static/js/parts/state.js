// The icons, bars and meters that show states and amounts on every page.

import { stateOf } from "../feeds/cluster.js";
import { clockTime, duration, number, plain, plural, roughly, sum } from "../format.js";
import { seriesOf } from "../theme.js";
import { html } from "../ui.js";
import { Icon } from "./icon.js";

/** Job states in the order of a progress bar: ended, then in progress, then waiting. */
export const JOB_STATES = [
  "succeeded", "failed", "cancelled", "skipped", "stopping", "running", "paused", "starting", "queued", "blocked",
];
export const ENDED = JOB_STATES.slice(0, 4);

export function State({ state, pill, children }) {
  return html`<span class=${pill ? "state pill" : "state"} data-state=${state}>
    <${Icon} name=${state} /><span>${children ?? state}</span>
  </span>`;
}

export const StateIcon = ({ state }) =>
  html`<span class="state" data-state=${state} role="img" aria-label=${state} title=${state}><${Icon} name=${state} /></span>`;

export const OTHERS = "other projects";

/** Without a `name`, it stands for everyone in the projects that the user may not see. */
export const User = ({ name }) =>
  html`<span class="user"><i class="swatch" style=${{ background: `var(--${name ? seriesOf(name) : "faint"})` }} />${name ?? OTHERS}</span>`;

const present = (counts) => JOB_STATES.filter((state) => counts[state]);

export const total = (counts) => sum(Object.values(counts));
export const ended = (counts) => sum(ENDED, (state) => counts[state]);

export function Progress({ counts }) {
  const words = present(counts).map((state) => `${number(counts[state])} ${state}`).join(", ");
  return html`<span class="progress" role="img" aria-label=${words} title=${words}>
    ${present(counts).map((state) => html`<i key=${state} data-state=${state} style=${{ flexGrow: counts[state] }} />`)}
  </span>`;
}

export function Counts({ counts, brief }) {
  return html`<span class="counts">
    ${present(counts).map((state) => html`
      <span key=${state} title=${state}><${StateIcon} state=${state} />${number(counts[state])}${!brief && ` ${state}`}</span>`)}
  </span>`;
}

/** A bar that shows, out of `whole`, the allocated amount (`held`) in a light tint and the `used` amount in solid. */
export function Meter({ held, used, whole, colour = "accent" }) {
  const width = (amount) => ({ width: `${Math.min(100, (100 * (amount ?? 0)) / (whole || 1))}%` });
  return html`<span class="meter" aria-hidden="true" style=${{ color: `var(--${colour})` }}>
    <i class="held" style=${width(held)} /><i style=${width(used)} />
  </span>`;
}

export const MeterKey = () =>
  html`<span class="key"><span><i class="swatch held" />allocated</span><span><i class="swatch" />really used</span></span>`;

/** When an experiment is forecast to end, or how long it took, and whether it meets its deadline. */
export function Outlook({ experiment, now }) {
  const { forecast, deadline_at: deadline, ended_at: endedAt, started_at: startedAt, held } = experiment;
  const finish = endedAt ?? forecast.finish_at;
  const late = endedAt ? deadline && endedAt > deadline : forecast.late;
  const title = [finish && `Ends ${clockTime(finish)}`, deadline && `deadline ${clockTime(deadline)}`].filter(Boolean).join(", ");
  if (held) return html`<span title=${plain(held)}><${State} state="unreachable">Held<//></span>`;
  if (stateOf(experiment) === "paused") return html`<span class="quiet">No forecast while paused</span>`;
  const when = endedAt
    ? `Took ${duration((new Date(endedAt) - new Date(startedAt ?? endedAt)) / 1000)}`
    : finish ? `About ${roughly(now, finish)} left` : "No forecast yet";
  const hopeful = !endedAt || experiment.state === "succeeded";
  const lateness = finish ? `${roughly(deadline, finish)} late` : "late";
  const cure = !endedAt && forecast.nodes_needed ? `, needs ${plural(forecast.nodes_needed, "node")}` : "";
  return html`<span class="outlook" title=${title}>
    <span class=${endedAt || !finish ? "quiet" : ""}>${when}</span>
    ${late ? html`<${State} state="unreachable">${lateness}${cure}<//>` : deadline && finish && hopeful && html`<${State} state="succeeded">on time<//>`}
  </span>`;
}
