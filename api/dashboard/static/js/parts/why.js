// Why a job, or an experiment, is not running yet.

import { useWhy } from "../feeds/experiment.js";
import { clockTime, duration, number, plain } from "../format.js";
import { nodeLink, refLink } from "../route.js";
import { html } from "../ui.js";
import { Callout, withCode } from "./layout.js";

const NAMES_SHOWN = 4;
const REASONS_SHOWN = 8;

/** The first few items, each rendered by `show`, followed by "and N more". */
export function some(items, show) {
  const links = items.slice(0, NAMES_SHOWN).map((item, at) => html`${at > 0 && ", "}${show(item)}`);
  return html`${links}${items.length > NAMES_SHOWN && ` and ${number(items.length - NAMES_SHOWN)} more`}`;
}

export function groupBy(items, key) {
  const groups = new Map();
  for (const item of items) groups.get(key(item))?.push(item) ?? groups.set(key(item), [item]);
  return [...groups];
}

export const toNode = ({ name }) => html`<a href=${nodeLink(name)}>${name}</a>`;

export function idleHolders(idleGpus) {
  return some(groupBy(idleGpus, ({ job }) => job), ([job, gpus]) => {
    const longest = duration(Math.max(...gpus.map((gpu) => gpu.idle_seconds)));
    return html`<a href=${refLink(job)}>${job}</a> (${gpus[0].user}, ${longest})`;
  });
}

export function Why({ subject, at, state }) {
  const why = useWhy(subject, at, state).data;
  if (!why) return null;
  const never = why.can_ever_fit === false;
  return html`<section aria-label="Why it waits"><${Callout} tone=${never ? "warn" : "info"} icon=${never ? "warning" : "queued"}>
    <b>${withCode(why.summary)}</b>
    ${why.estimated_start && ` Expected to start at ${clockTime(why.estimated_start)}.`}
    ${why.nodes.length > 0 && html`<dl class="reasons">
      ${groupBy(why.nodes, ({ reason }) => reason).slice(0, REASONS_SHOWN).map(([reason, nodes]) => html`
        <dt>${some(nodes, toNode)}</dt><dd>${plain(reason)}</dd>`)}
    </dl>`}
    ${why.idle_gpus.length > 0 && html`<p>GPUs are held but idle by ${idleHolders(why.idle_gpus)}.</p>`}
  <//></section>`;
}
