// The cluster page: its capacity, what is allocated and to whom, what is really used, and the queue.

import { useInstant } from "../clock.js";
import { useCluster } from "../feeds/cluster.js";
import { bytes, measured, number, plain, plural, request, roughly, sum, tenths } from "../format.js";
import { idleKeys, isUp, readingOf } from "../parts/gpu.js";
import { Holders } from "../parts/holders.js";
import { Callout, Card, Empty, FIRST_JOB, Heading, Pending, Stat } from "../parts/layout.js";
import { Nodes } from "../parts/nodes.js";
import { ended, Meter, MeterKey, Outlook, Progress, total, User } from "../parts/state.js";
import { groupBy, idleHolders, some, toNode } from "../parts/why.js";
import { link, refLink, route } from "../route.js";
import { html, useMemo } from "../ui.js";

const LISTED = 6;

function Capacity({ label, held, used, whole, format = tenths }) {
  return html`<${Stat} label=${label} value=${format(held)} unit=${`of ${format(whole)}`}>
    <${Meter} held=${held} used=${used} whole=${whole} />
    <div class="quiet">${used == null ? "No readings" : `${format(used)} really used`}</div>
  <//>`;
}

function Totals({ cluster }) {
  const { nodes, counts, nodes_needed: needed } = cluster;
  const up = nodes.filter(isUp);
  const live = up.filter(({ stale }) => !stale);
  const holders = up.flatMap(({ jobs }) => jobs);
  const gpus = up.flatMap((node) => node.gpus.filter(({ healthy }) => healthy).map((gpu) => readingOf(node, gpu)));
  const nodeCounts = groupBy(nodes, ({ state }) => state).filter(([state]) => state !== "ready");
  const ready = nodes.length - sum(nodeCounts, ([, those]) => those.length);
  const { starting, running, paused, stopping, queued, blocked } = counts;
  const notes = nodeCounts.map(([state, those]) => `${number(those.length)} ${state}`);
  if (needed > ready) notes.push(`${number(needed)} needed in all`);
  return html`<div class="stats card">
    ${gpus.length > 0 && html`<${Capacity} label="GPUs allocated" whole=${gpus.length}
      held=${sum(holders, (holder) => holder.gpus.length * holder.gpu_share)} used=${measured(gpus.map((gpu) => gpu?.utilization))} />`}
    <${Capacity} label="CPUs allocated" whole=${sum(up, ({ cpus }) => cpus)} held=${sum(holders, ({ cpus }) => cpus)}
      used=${measured(live.map(({ reading }) => reading?.cpu_cores))} />
    <${Capacity} label="Memory allocated" format=${bytes} whole=${sum(up, ({ memory }) => memory)}
      held=${sum(holders, ({ memory }) => memory)} used=${measured(live.map(({ reading }) => reading?.memory_bytes))} />
    <${Stat} label="Jobs running" value=${number(running ?? 0)}>
      <${Progress} counts=${{ starting, running, paused, stopping, queued, blocked }} />
      <div class="quiet">${number(queued ?? 0)} queued, ${number(blocked ?? 0)} blocked</div>
    <//>
    <${Stat} label="Nodes ready" value=${number(ready)} unit=${`of ${number(nodes.length)}`}>
      <${Meter} used=${ready} whole=${nodes.length} colour="good" />
      <div class="quiet">${notes.join(", ") || "All are ready"}</div>
    <//>
  </div>`;
}

function Attention({ cluster }) {
  const { nodes, queue, idle_gpus: idle } = cluster;
  const waiting = sum(queue.filter(({ resources }) => resources.gpus), ({ count }) => count);
  const faulty = nodes.filter((node) => node.gpus.some(({ healthy }) => !healthy));
  const faults = sum(faulty, (node) => node.gpus.filter(({ healthy }) => !healthy).length);
  const silent = nodes.filter((node) => !isUp(node));
  const full = nodes.filter(({ stale, reading }) => !stale && reading?.disk_bytes / reading?.disk_total_bytes > 0.95);
  const are = (count) => (count === 1 ? "is" : "are");
  return html`<div class="callouts">
    ${idle.length > 0 && waiting > 0 && html`<${Callout}>
      <b>${plural(idle.length, "GPU")} ${are(idle.length)} held idle while ${plural(waiting, "job")} ${are(waiting)} waiting:</b> ${idleHolders(idle)}
    <//>`}
    ${faults > 0 && html`<${Callout} tone="bad"><b>${plural(faults, "GPU")} ${are(faults)} unhealthy</b> on ${some(faulty, toNode)}<//>`}
    ${silent.length > 0 && html`<${Callout} tone="bad"><b>${plural(silent.length, "node")} cannot be reached:</b> ${some(silent, toNode)}<//>`}
    ${full.length > 0 && html`<${Callout}><b>The disk is nearly full</b> on ${some(full, toNode)}<//>`}
  </div>`;
}

const More = ({ count, href }) => count > LISTED && html`<a class="more" href=${href}>and ${number(count - LISTED)} more</a>`;

function Queue({ queue }) {
  const now = useInstant();
  return html`<${Card} title="Queue" hint=${queue.length > 0 && plural(sum(queue, ({ count }) => count), "job")} flush>
    ${!queue.length && html`<p class="none">Nothing is waiting.</p>`}
    <div class="items">${queue.map(({ id, user, count, since, priority, resources }) => html`<a class="item" key=${id} href=${refLink(id)}>
      <span><b>${id}</b>${count > 1 && html` <span class="quiet">× ${number(count)}</span>`}</span>
      <span class="quiet">${roughly(since, now)}</span>
      <span class="quiet">${plain(request(resources))}${priority !== 0 && `, priority ${priority}`}</span>
      <${User} name=${user} />
    </a>`)}</div>
  <//>`;
}

function UnderWay({ experiments }) {
  const now = useInstant();
  const running = experiments.filter(({ state }) => state === "running");
  return html`<${Card} title="Running" hint=${running.length > 0 && plural(running.length, "experiment")} flush>
    ${!running.length && html`<${Empty} title="Nothing is running" command=${FIRST_JOB} />`}
    ${running.slice(0, LISTED).map((experiment) => html`<a class="item" key=${experiment.id} href=${refLink(experiment.id)}>
      <span><span class="quiet">${experiment.id}</span> <b>${plain(experiment.name)}</b></span>
      <span class="quiet">${number(ended(experiment.counts))} / ${number(total(experiment.counts))}</span>
      <${Progress} counts=${experiment.counts} />
      <${Outlook} experiment=${experiment} now=${now} />
      <${User} name=${experiment.user} />
    </a>`)}
    <${More} count=${running.length} href=${link(["experiments"], { state: "running" })} />
  <//>`;
}

export function ClusterPage() {
  const { data: cluster, problem } = useCluster(route.use().query.at);
  const idle = useMemo(() => idleKeys(cluster?.idle_gpus ?? []), [cluster?.idle_gpus]);
  const heading = html`<${Heading} title="Cluster"><${MeterKey} /><//>`;
  if (!cluster) return html`${heading}<${Pending} problem=${problem} />`;
  return html`
    ${heading}
    ${cluster.nodes.length > 0 && html`<${Totals} cluster=${cluster} />`}
    <${Attention} cluster=${cluster} />
    <div class="split">
      <div class="stack"><${Nodes} nodes=${cluster.nodes} idle=${idle} /><${Holders} nodes=${cluster.nodes} idle=${idle} /></div>
      <div class="stack"><${Queue} queue=${cluster.queue} /><${UnderWay} experiments=${cluster.experiments} /></div>
    </div>`;
}
