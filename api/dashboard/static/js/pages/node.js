// One node: its readings over time, its GPUs, its jobs, and what has happened to it.

import { usePast } from "../clock.js";
import { useCluster } from "../feeds/cluster.js";
import { useNodePoints } from "../feeds/node.js";
import { iso } from "../feeds/series.js";
import { bytes, clockTime, duration, number, percent, plain, tenths, UNKNOWN } from "../format.js";
import { NodeActions } from "../parts/actions.js";
import { Chart, overTime, seriesColour } from "../parts/chart.js";
import { EventTable, NODE_TYPES } from "../parts/events.js";
import { SelectFilter } from "../parts/fields.js";
import { conditionOf, holdersOf, idleKeys, readingOf, WORDS } from "../parts/gpu.js";
import { Callout, Card, Facts, Heading, Pending } from "../parts/layout.js";
import { Meter, State, User } from "../parts/state.js";
import { Table } from "../parts/virtual.js";
import { link, refLink, route } from "../route.js";
import { html } from "../ui.js";

const WINDOWS = [["900", "15 minutes"], ["3600", "Hour"], ["21600", "6 hours"], ["86400", "Day"], ["604800", "Week"]];
const LOOKS = { unhealthy: "failed", outside: "unreachable", idle: "unreachable", held: "running", free: "ready", off: "drained" };
const HISTORY = `${NODE_TYPES},attempt.placed,rank.ended`;

const amount = (used, whole, text) => html`<span class="inline-meter"><${Meter} used=${used} whole=${whole} />${text}</span>`;
const perSecond = (rate) => (rate == null ? UNKNOWN : `${bytes(rate)}/s`);

function Summary({ node }) {
  const { cpus, memory, free, reading, labels } = node;
  const disk = !node.stale && reading?.disk_total_bytes;
  return html`<${Facts} items=${[
    ["CPUs allocated", `${tenths(cpus - free.cpus)} of ${tenths(cpus)}`],
    ["Memory allocated", `${bytes(memory - free.memory)} of ${bytes(memory)}`],
    disk && ["Disk", amount(reading.disk_bytes, disk, `${bytes(reading.disk_bytes)} of ${bytes(disk)}`)],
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

function Gpus({ node, idle }) {
  const read = (show) => (gpu) => (gpu.healthy && readingOf(node, gpu) ? show(gpu.reading) : UNKNOWN);
  const unit = (value, name) => (value == null ? UNKNOWN : `${Math.round(value)} ${name}`);

  function condition(gpu) {
    const found = conditionOf(node, gpu, idle);
    return html`<${State} state=${LOOKS[found]}>${found === "idle" ? `idle for ${duration(gpu.idle_seconds)}` : WORDS[found]}<//>`;
  }

  const columns = [
    { label: "GPU", px: 48, cell: ({ index }) => index },
    { label: "Model", px: 170, grow: 2, wide: true, cell: ({ model }) => html`<span>${plain(model)}</span>` },
    { label: "State", px: 150, grow: 1, cell: condition },
    { label: "Held by", px: 170, grow: 2, wide: true, cell: (gpu) => holdersOf(node, gpu).map(({ job, user }) => html`<a href=${refLink(job)}>${job}</a><span class="quiet">${user}</span>`) },
    { label: "Load", px: 130, grow: 1, cell: read(({ utilization }) => amount(utilization, 1, percent(utilization))) },
    { label: "Memory", px: 200, grow: 1, wide: true, cell: read(({ memory_bytes: used, memory_total_bytes: whole }) => amount(used, whole, `${bytes(used)} of ${bytes(whole)}`)) },
    { label: "Temp.", px: 70, right: true, wide: true, cell: read((reading) => unit(reading.temperature_celsius, "°C")) },
    { label: "Power", px: 76, right: true, wide: true, cell: read((reading) => unit(reading.power_watts, "W")) },
  ];
  return html`<${Card} title="GPUs" flush><${Table} label="GPUs" columns=${columns} items=${node.gpus} rowHeight=${32} /><//>`;
}

const JOB_COLUMNS = [
  { label: "Job", px: 130, grow: 2, cell: ({ job, rank }) => html`<a class="name" href=${refLink(job)}>${job}</a>${rank > 0 && html`<span class="quiet">rank ${rank}</span>`}` },
  { label: "User", px: 100, grow: 1, cell: ({ user }) => html`<${User} name=${user} />` },
  { label: "Project", px: 100, grow: 1, wide: true, cell: ({ project }) => project },
  { label: "CPUs", px: 70, right: true, wide: true, cell: ({ cpus }) => number(cpus) },
  { label: "Memory", px: 90, right: true, wide: true, cell: ({ memory }) => bytes(memory || null) },
  { label: "GPUs", px: 80, right: true, cell: ({ gpus, gpu_share: share }) => number(gpus.length * share) },
];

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
    ${node.shared_credential && html`<${Callout} tone="info">It still uses the credential that nodes once shared. Upgrade and restart its agent.<//>`}
    ${node.ends_at && !node.drain_reason && html`<${Callout} tone="info" icon="draining">It leaves the cluster at ${clockTime(node.ends_at)}, and takes no job whose time limit ends later.<//>`}
    ${node.evacuation && html`<${Callout} tone=${node.evacuation.error ? "bad" : "info"} icon="draining">${EVACUATION[node.evacuation.state]} ${plain(node.evacuation.error ?? "")}<//>`}
    ${node.stale && node.sampled_at && html`<${Callout}>Its last reading came at ${clockTime(node.sampled_at)}.<//>`}
    <${Card} flush><${Summary} node=${node} /><//>
    ${node.gpus.length > 0 && html`<${Gpus} node=${node} idle=${idleKeys(cluster.idle_gpus)} />`}
    <${Readings} node=${node} />
    <${Card} title="Jobs" hint=${number(node.jobs.length)} tools=${html`<a href=${link(["experiments"], { node: name })}>All that ran here</a>`} flush>
      <${Table} label="Jobs" columns=${JOB_COLUMNS} items=${node.jobs} rowHeight=${32} size="short" empty=${html`<p class="none">Nothing runs here.</p>`} />
    <//>
    <${Card} title="History" flush><${EventTable} size="short" filters=${{ node: name, type: HISTORY, until: past && iso(past) }} /><//>`;
}
