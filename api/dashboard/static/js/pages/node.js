// One node: its readings over time, its GPUs, its jobs, and what has happened to it.

import { Form } from "../admin/form.js";
import { usePast } from "../clock.js";
import { useCluster } from "../feeds/cluster.js";
import { useNodePoints } from "../feeds/node.js";
import { iso } from "../feeds/series.js";
import { amount, bytes, clockTime, dateTime, duration, percent, plain, plural, sum, tenths, UNKNOWN } from "../format.js";
import { post } from "../http.js";
import { Action, NodeActions } from "../parts/actions.js";
import { Chart, overTime, seriesColour } from "../parts/chart.js";
import { EventTable, NODE_TYPES } from "../parts/events.js";
import { SelectFilter } from "../parts/fields.js";
import { conditionOf, exact, NO_PAST_IDLENESS, readingOf, reservationOf, restOf, sharesOf, takesWork, useMarks, WORDS } from "../parts/gpu.js";
import { Callout, Card, Facts, Heading, Name, Pending } from "../parts/layout.js";
import { tell } from "../parts/notices.js";
import { Meter, OTHERS, State, User } from "../parts/state.js";
import { Table } from "../parts/table.js";
import { link, refLink, route } from "../route.js";
import { isAdmin } from "../session.js";
import { html } from "../ui.js";

const WINDOWS = [["900", "15 minutes"], ["3600", "Hour"], ["21600", "6 hours"], ["86400", "Day"], ["604800", "Week"]];
const LOOKS = { unhealthy: "failed", outside: "unreachable", idle: "unreachable", held: "running", reserved: "queued", free: "ready", off: "drained" };
const HISTORY = `${NODE_TYPES},attempt.placed,rank.ended`;

const gauge = (used, whole, text) => html`<span class="inline-meter"><${Meter} used=${used} whole=${whole} />${text}</span>`;
const perSecond = (rate) => (rate == null ? UNKNOWN : `${bytes(rate)}/s`);

function Summary({ node }) {
  const { cpus, memory, free, reading, labels } = node;
  const disk = !node.stale && reading?.disk_total_bytes;
  return html`<${Facts} items=${[
    ["CPUs allocated", `${amount(cpus - free.cpus)} of ${amount(cpus)}`],
    ["Memory allocated", `${bytes(memory - free.memory)} of ${bytes(memory)}`],
    ...Object.entries(node.resources ?? {}).map(([name, count]) => [`${plain(name)} allocated`, `${amount(count - free.resources[name])} of ${amount(count)}`]),
    disk && ["Disk", gauge(reading.disk_bytes, disk, `${bytes(reading.disk_bytes)} of ${bytes(disk)}`)],
    ["Address", plain(node.address)],
    ["Runs", node.docker ? "Processes, containers" : "Processes"],
    ["Version", plain(node.version)],
    node.backlog_bytes > 0 && ["Not yet sent", bytes(node.backlog_bytes)],
    ["Labels", plain(Object.entries(labels).map((pair) => pair.join("=")).join(", "))],
  ]} />`;
}

function Readings({ node }) {
  const [seconds] = WINDOWS.find(([value]) => value === route.get().query.window) ?? WINDOWS[0];
  const points = useNodePoints(node, Number(seconds), usePast());
  const line = (label, field, at = 0) => ({ label, colour: seriesColour(at), filled: !at, ...overTime(points, (point) => point[field]) });
  const limit = (label, level) => ({ label, colour: "muted", dashed: true, level });
  const perGpu = (field) => node.gpus.map(({ index }, at) => (
    { label: `GPU ${index}`, colour: seriesColour(at), ...overTime(points, ({ gpus }) => gpus.find((gpu) => gpu.index === index)?.[field]) }));
  const traffic = [line("in", "network_in_bytes_per_second"), line("out", "network_out_bytes_per_second", 1)];
  return html`<${Card} title="Readings" tools=${html`<${SelectFilter} name="window" label="Period" options=${WINDOWS} />`} flush>
    <div class="charts thirds">
      ${node.gpus.length > 0 && html`
        <${Chart} title="GPU load" format=${percent} max=${1} lines=${perGpu("utilization")} />
        <${Chart} title="GPU memory" format=${bytes} lines=${perGpu("memory_bytes")} />`}
      <${Chart} title="CPU cores" format=${tenths} lines=${[line("used", "cpu_cores"), limit("offered", node.cpus)]} />
      <${Chart} title="Memory" format=${bytes} lines=${[line("used", "memory_bytes"), limit("offered", node.memory)]} />
      <${Chart} title="Disk" format=${bytes} lines=${[line("used", "disk_bytes"), limit("size", points.at(-1)?.disk_total_bytes)]} />
      <${Chart} title="Network" format=${perSecond} lines=${traffic} />
    </div>
  <//>`;
}

/** A row for each share of each GPU, and one for what is left of it. Only a GPU's first row has its readings. */
function gpuRows(node, marks) {
  return node.gpus.flatMap((gpu) => {
    const condition = conditionOf(node, gpu, marks);
    const words = condition === "idle" ? `idle for ${duration(gpu.idle_seconds)}` : WORDS[condition];
    const rows = sharesOf(node, gpu).map((share) => ({ ...share, look: LOOKS[condition], words, isHeld: true }));
    const rest = !takesWork(node) ? "off" : reservationOf(node, gpu, marks) ? "reserved" : "free";
    if (gpu.free > 0) rows.push({ share: gpu.free, look: LOOKS[rest], words: restOf(node, gpu, marks) });
    if (!rows.length) rows.push({ look: LOOKS[condition], words });
    return rows.map((row, at) => ({ ...row, gpu, reading: !at && gpu.healthy ? readingOf(node, gpu) : null, isFirst: !at }));
  });
}

const read = (field, show) => ({
  cell: ({ reading, isFirst }) => (reading?.[field] != null ? show(reading[field], reading) : isFirst && UNKNOWN),
  value: ({ reading }) => reading?.[field],
});
const holder = ({ isHeld, job, user }) => isHeld && html`${job && html`<${Name} text=${job} href=${refLink(job)} />`}<span class="quiet">${user ?? OTHERS}</span>`;

const GPU_COLUMNS = [
  { label: "GPU", px: 44, cell: ({ gpu, isFirst }) => isFirst && gpu.index, value: ({ gpu }) => gpu.index },
  { label: "Model", px: 150, grow: 2, wide: true, cell: ({ gpu, isFirst }) => isFirst && html`<span>${plain(gpu.model)}</span>`, value: ({ gpu }) => gpu.model },
  { label: "Share", px: 56, right: true, cell: ({ share }) => share && amount(share), value: ({ share }) => share },
  { label: "State", px: 170, grow: 1, cell: ({ look, words }) => html`<${State} state=${look}>${words}<//>`, value: ({ words }) => words },
  { label: "Held by", px: 170, grow: 2, cell: holder, value: ({ isHeld, job }) => (isHeld ? (job ?? OTHERS) : null) },
  { label: "User", value: ({ user }) => user },
  { label: "Load", px: 130, grow: 1, ...read("utilization", (load) => gauge(load, 1, percent(load))) },
  { label: "Memory", header: "Memory bytes", px: 200, grow: 1, wide: true, ...read("memory_bytes", (used, { memory_total_bytes: whole }) => gauge(used, whole, `${bytes(used)} of ${bytes(whole)}`)) },
  { label: "Temp.", header: "Celsius", px: 64, right: true, wide: true, ...read("temperature_celsius", (degrees) => `${Math.round(degrees)} °C`) },
  { label: "Power", header: "Watts", px: 70, right: true, wide: true, ...read("power_watts", (watts) => `${Math.round(watts)} W`) },
];

const gpusOf = ({ gpus, gpu_share: share }) => gpus.length * share;
const jobName = ({ job, rank }) => (job ? html`<${Name} text=${job} href=${refLink(job)} />${rank > 0 && html`<span class="quiet">rank ${rank}</span>`}` : UNKNOWN);

const JOB_COLUMNS = [
  { label: "Job", px: 130, grow: 2, cell: jobName, value: ({ job }) => job },
  { label: "User", px: 124, grow: 1, cell: ({ user }) => html`<${User} name=${user} />`, value: ({ user }) => user ?? OTHERS },
  { label: "Project", px: 100, grow: 1, wide: true, cell: ({ project }) => project, value: ({ project }) => project },
  { label: "CPUs", px: 70, right: true, wide: true, cell: ({ cpus }) => amount(cpus), value: ({ cpus }) => cpus },
  { label: "Memory", header: "Memory bytes", px: 90, right: true, wide: true, cell: ({ memory }) => bytes(memory || null), value: ({ memory }) => memory },
  { label: "GPUs", px: 70, right: true, cell: (row) => amount(row.gpus), value: (row) => row.gpus },
];

/** The ranks on a node, and one row for all that the user may not see. */
function jobRows(node) {
  const unseen = (key) => exact(node[key] - node.free[key] - sum(node.jobs, (job) => job[key]));
  const gpus = exact(sum(node.gpus.flatMap((gpu) => sharesOf(node, gpu)).filter(({ job }) => !job), ({ share }) => share));
  const others = { cpus: unseen("cpus"), memory: unseen("memory"), gpus };
  return [...node.jobs.map((job) => ({ ...job, gpus: gpusOf(job) })), ...(others.cpus > 0 || gpus > 0 ? [others] : [])];
}

function Maintenance({ starts_at: from, ends_at: to, started, evict, reason }) {
  const until = to ? `to ${dateTime(to)}` : "until it is undrained";
  const before = evict ? "Jobs that still run then are requeued." : "Until then it takes only jobs whose time limit ends before that.";
  return html`<${Callout} tone="info" icon="draining">
    <b>Maintenance from ${dateTime(from)} ${until}${reason ? `: ${plain(reason)}` : ""}.</b> ${!started && before}
  <//>`;
}

const MAINTENANCE_FIELDS = [
  { name: "at", label: "From", type: "datetime-local", required: true },
  { name: "hours", label: "For", options: [["1", "An hour"], ["2", "2 hours"], ["4", "4 hours"], ["8", "8 hours"], ["24", "A day"], ["", "Until undrained"]] },
  { name: "evict", label: "Jobs that would still run", options: [["", "Are not started"], ["yes", "Are requeued"]] },
  { name: "reason", label: "Why" },
];

function PlanMaintenance({ node }) {
  async function submit({ at, hours, evict, reason }) {
    const body = { node: node.name, at: new Date(at).toISOString(), duration: hours ? hours * 3600 : null, evict: Boolean(evict), reason };
    tell((await (await post("drain", body)).json()).message);
  }

  const cancel = node.maintenance.length > 0 && node.drain_reason === null
    && html`<${Action} label="Cancel maintenance" path=${`nodes/${encodeURIComponent(node.name)}/undrain`} />`;
  return html`<${Card} title="Maintenance" tools=${cancel} flush>
    <${Form} label="Plan maintenance" fields=${() => MAINTENANCE_FIELDS} initial=${{ at: "", hours: "2", evict: "", reason: "" }} verb="Plan" submit=${submit} clears=${["at", "reason"]} />
  <//>`;
}

const EVACUATION = {
  waiting: "It will be evacuated when its jobs have ended.",
  copying: "It is copying its files to the blob store.",
  done: "It is evacuated, and can be switched off.",
  failed: "It is not evacuated:",
};

export function NodePage({ name }) {
  const past = usePast();
  const { data: cluster, problem } = useCluster(route.use().query.at, name);
  const node = cluster?.nodes.find((each) => each.name === name);
  const marks = useMarks(cluster);
  const trail = [["Cluster", link([])]];
  if (!node) {
    const missing = cluster && new Error(`There is no node ${name}${past ? " at that time" : ""}.`);
    return html`<${Heading} title=${name} trail=${trail} /><${Pending} problem=${problem ?? missing} />`;
  }
  return html`
    <${Heading} title=${name} trail=${trail} beside=${html`<${State} state=${node.state} pill />`}><${NodeActions} node=${node} /><//>
    ${node.drain_reason && html`<${Callout} tone="info" icon="draining"><b>It takes no new work:</b> ${plain(node.drain_reason)}<//>`}
    ${node.short_of_disk && html`<${Callout}>
      <b>It is short of disk, and takes no new work:</b> ${plain(node.short_of_disk)}.${" "}
      <a href=${link(["admin"], { tab: "disk", by: "user" })}>See what takes the space</a>.
    <//>`}
    ${node.gpus.map(({ index, healthy, fault, taken_by: user }) => (healthy
      ? user && html`<${Callout} tone="info"><b>GPU ${index} is in use outside Rota:</b> ${plain(user)}<//>`
      : fault && html`<${Callout} tone="bad"><b>GPU ${index} is unhealthy:</b> ${plain(fault)}<//>`))}
    ${node.maintenance?.map((each) => html`<${Maintenance} ...${each} />`)}
    ${node.shared_credential && html`<${Callout} tone="info">It still uses the credential that nodes once shared. Upgrade and restart its agent.<//>`}
    ${node.ends_at && !node.drain_reason && html`<${Callout} tone="info" icon="draining">It leaves the cluster at ${clockTime(node.ends_at)}, and takes no job whose time limit ends later.<//>`}
    ${node.evacuation && html`<${Callout} tone=${node.evacuation.error ? "bad" : "info"} icon="draining">${EVACUATION[node.evacuation.state]} ${plain(node.evacuation.error ?? "")}<//>`}
    ${node.stale && node.sampled_at && html`<${Callout}>Its last reading came at ${clockTime(node.sampled_at)}.<//>`}
    <${Card} flush><${Summary} node=${node} /><//>
    ${node.gpus.length > 0 && html`<${Card} title="GPUs" hint=${past && NO_PAST_IDLENESS} flush>
      <${Table} label="GPUs" count=${plural(node.gpus.length, "GPU")} columns=${GPU_COLUMNS} items=${gpuRows(node, marks)} rowHeight=${32} />
    <//>`}
    <${Readings} node=${node} />
    <${Card} title="Jobs" tools=${html`<a href=${link(["experiments"], { node: name })}>All that ran here</a>`} flush>
      <${Table} label="Jobs" columns=${JOB_COLUMNS} items=${jobRows(node)} rowHeight=${32} size="short" empty=${html`<p class="none">Nothing runs here.</p>`} />
    <//>
    ${isAdmin() && !past && html`<${PlanMaintenance} node=${node} />`}
    <${Card} title="History" flush><${EventTable} size="short" filters=${{ node: name, type: HISTORY, until: past && iso(past) }} /><//>`;
}
