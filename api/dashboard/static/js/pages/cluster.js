// The cluster page: its capacity, what is allocated and to whom, what is really used, and the queue.

import { useInstant } from "../clock.js";
import { stateOf, useCluster } from "../feeds/cluster.js";
import { amount, bytes, measured, number, plain, plural, request, roughly, sum, tenths } from "../format.js";
import { countIdle, exact, isUp, NO_PAST_IDLENESS, readingOf, reservationOf, sharesOf, takesWork, useMarks } from "../parts/gpu.js";
import { Holders } from "../parts/holders.js";
import { Callout, Card, Heading, Pending, Stat } from "../parts/layout.js";
import { Nodes } from "../parts/nodes.js";
import { ended, JOB_STATES, Meter, MeterKey, OTHERS, Outlook, Progress, total, User } from "../parts/state.js";
import { Export } from "../parts/table.js";
import { groupBy, idleHolders, some, toNode } from "../parts/why.js";
import { link, refLink, route } from "../route.js";
import { html } from "../ui.js";

const LISTED = 6;

/**
 * One resource's totals. Each item is `{whole, held, used, reserved, unseen, isOffered}`: a node, or a GPU. What takes no
 * work counts only as far as it is still held, and the rest of it is set apart.
 */
function Capacity({ label, items, format = amount }) {
  const counted = items.filter(({ isOffered, held }) => isOffered || held > 0);
  const [held, reserved, unseen] = ["held", "reserved", "unseen"].map((key) => exact(sum(items, (item) => item[key])));
  const whole = exact(sum(counted, (item) => (item.isOffered ? item.whole : item.held)));
  const apart = exact(sum(items, (item) => item.whole) - whole);
  const used = measured(counted.map((item) => item.used));
  const unread = exact(sum(counted.filter((item) => item.used == null), (item) => item.held));
  const notes = [
    used == null ? "No readings" : `${(format === amount ? tenths : format)(used)} really used`,
    used != null && unread > 0 && `${format(unread)} with no reading`,
    unseen > 0 && `${format(unseen)} held by ${OTHERS}`,
    reserved > 0 && `${format(reserved)} reserved`,
    apart > 0 && `${format(apart)} more out of service`,
  ];
  return html`<${Stat} label=${label} value=${format(held)} unit=${`of ${format(whole)}`}>
    <${Meter} held=${held} used=${used} whole=${whole} />
    <div class="quiet">${notes.filter(Boolean).join(", ")}</div>
  <//>`;
}

function gpuItem(node, gpu, marks) {
  const shares = gpu.free < 1 ? sharesOf(node, gpu) : [];
  return {
    whole: 1,
    held: sum(shares, ({ share }) => share),
    unseen: shares.at(-1)?.job === null ? shares.at(-1).share : 0,
    reserved: reservationOf(node, gpu, marks) ? gpu.free : 0,
    used: readingOf(node, gpu)?.utilization,
    isOffered: takesWork(node) && gpu.healthy && !gpu.taken,
  };
}

function hostItem(node, key, reading, marks) {
  const held = node[key] - node.free[key];
  return {
    whole: node[key],
    held,
    unseen: held - sum(node.jobs, (job) => job[key]),
    reserved: sum(marks.reserved.get(node.name) ?? [], (each) => each[key]),
    used: node.stale ? null : node.reading?.[reading],
    isOffered: takesWork(node),
  };
}

/** The jobs of all projects, by state. */
function allCounts({ counts, other_projects: others }) {
  return Object.fromEntries(JOB_STATES.map((state) => [state, (counts[state] ?? 0) + (others?.counts[state] ?? 0)]));
}

function Totals({ cluster, marks }) {
  const { nodes, nodes_needed: needed, other_projects: others } = cluster;
  const gpus = nodes.flatMap((node) => node.gpus.map((gpu) => gpuItem(node, gpu, marks)));
  const nodeCounts = groupBy(nodes, ({ state }) => state).filter(([state]) => state !== "ready");
  const ready = nodes.length - sum(nodeCounts, ([, those]) => those.length);
  const { starting, running, paused, stopping, queued, blocked } = allCounts(cluster);
  const notes = nodeCounts.map(([state, those]) => `${number(those.length)} ${state}`);
  if (needed > ready) notes.push(`${number(needed)} needed in all`);
  return html`<div class="stats card">
    ${gpus.length > 0 && html`<${Capacity} label="GPUs allocated" items=${gpus} />`}
    <${Capacity} label="CPUs allocated" items=${nodes.map((node) => hostItem(node, "cpus", "cpu_cores", marks))} />
    <${Capacity} label="Memory allocated" format=${bytes} items=${nodes.map((node) => hostItem(node, "memory", "memory_bytes", marks))} />
    <${Stat} label="Jobs running" value=${number(running)}>
      <${Progress} counts=${{ starting, running, paused, stopping, queued, blocked }} />
      <div class="quiet">
        ${others?.counts.running > 0 && `${number(others.counts.running)} in ${OTHERS}; `}${number(queued)} queued, ${number(blocked)} blocked${paused > 0 && `, ${number(paused)} paused`}
      </div>
    <//>
    <${Stat} label="Nodes ready" value=${number(ready)} unit=${`of ${number(nodes.length)}`}>
      <${Meter} used=${ready} whole=${nodes.length} colour="good" />
      <div class="quiet">${notes.join(", ") || "All are ready"}</div>
    <//>
  </div>`;
}

function Attention({ cluster, isPast }) {
  const { nodes, queue, idle_gpus: idle, other_projects: others } = cluster;
  const waiting = sum(queue.filter(({ resources }) => resources.gpus), ({ count }) => count);
  const faulty = nodes.filter((node) => node.gpus.some(({ healthy }) => !healthy));
  const faults = sum(faulty, (node) => node.gpus.filter(({ healthy }) => !healthy).length);
  const silent = nodes.filter((node) => !isUp(node));
  const full = nodes.filter(({ stale, reading }) => !stale && reading?.disk_bytes / reading?.disk_total_bytes > 0.95);
  const are = (count) => (count === 1 ? "is" : "are");
  return html`<div class="callouts">
    ${idle.length > 0 && waiting > 0 && html`<${Callout}>
      <b>${plural(countIdle(idle), "GPU")} ${are(countIdle(idle))} held idle while ${plural(waiting, "job")} ${are(waiting)} waiting:</b> ${idleHolders(idle)}
    <//>`}
    ${others?.idle_gpus > 0 && waiting > 0 && html`<${Callout}>${plural(others.idle_gpus, "GPU")} ${are(others.idle_gpus)} held idle by ${OTHERS}.<//>`}
    ${isPast && nodes.some(({ gpus }) => gpus.length) && html`<${Callout} tone="info" icon="history">${NO_PAST_IDLENESS}<//>`}
    ${faults > 0 && html`<${Callout} tone="bad"><b>${plural(faults, "GPU")} ${are(faults)} unhealthy</b> on ${some(faulty, toNode)}<//>`}
    ${silent.length > 0 && html`<${Callout} tone="bad"><b>${plural(silent.length, "node")} cannot be reached:</b> ${some(silent, toNode)}<//>`}
    ${full.length > 0 && html`<${Callout}><b>The disk is nearly full</b> on ${some(full, toNode)}<//>`}
  </div>`;
}

const More = ({ count, href }) => count > LISTED && html`<a class="more" href=${href}>and ${number(count - LISTED)} more</a>`;

const QUEUE_COLUMNS = [
  ...["id", "user", "project", "count", "priority", "since"].map((key) => ({ label: key, value: (item) => item[key] })),
  { label: "resources", value: ({ resources }) => request(resources) },
];

function Queue({ cluster }) {
  const now = useInstant();
  const { queue, other_projects: others } = cluster;
  const [all, elsewhere] = [allCounts(cluster).queued, others?.counts.queued ?? 0];
  const unlisted = all - elsewhere - sum(queue, ({ count }) => count);
  return html`<${Card} title="Queue" hint=${all > 0 && plural(all, "job")} flush
    tools=${queue.length > 0 && html`<${Export} label="Queue" columns=${QUEUE_COLUMNS} items=${queue} />`}>
    ${!all && html`<p class="none">Nothing is waiting.</p>`}
    <div class="items">${queue.map(({ id, user, count, since, priority, resources }) => html`<a class="item" key=${id} href=${refLink(id)}>
      <span><b>${id}</b>${count > 1 && html` <span class="quiet">× ${number(count)}</span>`}</span>
      <span class="quiet">${roughly(since, now)}</span>
      <span class="quiet">${plain(request(resources))}${priority !== 0 && `, priority ${priority}`}</span>
      <${User} name=${user} />
    </a>`)}</div>
    ${unlisted > 0 && html`<a class="more" href=${link(["experiments"])}>${plural(unlisted, "more job")}: further back, prefetched, or waiting to retry</a>`}
    ${elsewhere > 0 && html`<p class="more">${plural(elsewhere, "job")} of ${OTHERS}</p>`}
  <//>`;
}

function UnderWay({ cluster }) {
  const now = useInstant();
  const running = cluster.experiments.filter((each) => stateOf(each) === "running");
  const paused = cluster.experiments.filter((each) => stateOf(each) === "paused").length;
  const elsewhere = cluster.other_projects?.counts.running ?? 0;
  return html`<${Card} title="Running" hint=${running.length > 0 && plural(running.length, "experiment")} flush>
    ${!running.length && !elsewhere && html`<p class="none">Nothing is running.</p>`}
    ${running.slice(0, LISTED).map((experiment) => html`<a class="item" key=${experiment.id} href=${refLink(experiment.id)}>
      <span><span class="quiet">${experiment.id}</span> <b>${plain(experiment.name)}</b></span>
      <span class="quiet">${number(ended(experiment.counts))} / ${number(total(experiment.counts))}</span>
      <${Progress} counts=${experiment.counts} />
      <${Outlook} experiment=${experiment} now=${now} />
      <${User} name=${experiment.user} />
    </a>`)}
    <${More} count=${running.length} href=${link(["experiments"], { state: "running" })} />
    ${paused > 0 && html`<a class="more" href=${link(["experiments"], { state: "paused" })}>${plural(paused, "experiment")} paused</a>`}
    ${elsewhere > 0 && html`<p class="more">${plural(elsewhere, "job")} of ${OTHERS}</p>`}
  <//>`;
}

export function ClusterPage() {
  const { at } = route.use().query;
  const { data: cluster, problem } = useCluster(at);
  const marks = useMarks(cluster);
  const heading = html`<${Heading} title="Cluster"><${MeterKey} /><//>`;
  if (!cluster) return html`${heading}<${Pending} problem=${problem} />`;
  return html`
    ${heading}
    ${cluster.nodes.length > 0 && html`<${Totals} cluster=${cluster} marks=${marks} />`}
    <${Attention} cluster=${cluster} isPast=${Boolean(at)} />
    <div class="split">
      <div class="stack"><${Nodes} nodes=${cluster.nodes} marks=${marks} /><${Holders} nodes=${cluster.nodes} marks=${marks} knowsIdle=${!at} /></div>
      <div class="stack"><${Queue} cluster=${cluster} /><${UnderWay} cluster=${cluster} /></div>
    </div>`;
}
