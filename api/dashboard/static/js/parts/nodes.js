// Every node, a row each, with a tile for each GPU.

import { bytes, number, percent, plain, plural, sum, tenths } from "../format.js";
import { nodeLink, route } from "../route.js";
import { seriesOf } from "../theme.js";
import { html, narrow } from "../ui.js";
import { SelectFilter, TextFilter } from "./fields.js";
import { conditionOf, GpuTile, takesWork } from "./gpu.js";
import { Card, Empty } from "./layout.js";
import { NodeMap } from "./map.js";
import { Meter, StateIcon } from "./state.js";
import { Virtual } from "./virtual.js";
import { groupBy } from "./why.js";

/** From this many nodes on, which no longer fit on a screen, a map of all nodes is shown above the list. */
const MAP_FROM = 16;

const SHOWN = {
  "": ["All nodes", () => true],
  free: ["With a free GPU", (_, conditions) => conditions.includes("free")],
  idle: ["With an idle GPU", (_, conditions) => conditions.includes("idle")],
  trouble: ["Not ready, or unhealthy", (node, conditions) => !takesWork(node) || conditions.includes("unhealthy")],
};

export function hardware({ gpus, cpus }) {
  const models = [...new Set(gpus.map(({ model }) => model.replace(/^(NVIDIA|Tesla) (GeForce )?/, "").split("-")[0]))];
  return gpus.length ? `${gpus.length} × ${plain(models.join(", ") || "GPU")}` : `${number(cpus)} CPUs`;
}

function matches(node, idle, { find = "", show = "" }) {
  const words = () => [node.name, hardware(node), ...Object.entries(node.labels).map((pair) => pair.join("=")), ...node.jobs.map(({ user }) => user)];
  const shown = () => SHOWN[show][1](node, node.gpus.map((gpu) => conditionOf(node, gpu, idle)));
  return (!find || words().join(" ").toLowerCase().includes(find.trim().toLowerCase())) && (!show || !Object.hasOwn(SHOWN, show) || shown());
}

function Load({ label, whole, free, used, format }) {
  const title = `${format(whole - free)} of ${format(whole)} allocated; ${used == null ? "no reading" : `${format(used)} really used`}`;
  return html`<span class="load" title=${title}>
    <span class="quiet">${label}</span><${Meter} held=${whole - free} used=${used} whole=${whole} /><span>${percent((whole - free) / (whole || 1))}</span>
  </span>`;
}

/** For a node without GPUs: each user's share of its CPUs, in place of the GPU tiles. */
function CpuShares({ node }) {
  const shares = groupBy(node.jobs, ({ user }) => user).map(([user, jobs]) => {
    const cpus = sum(jobs, (job) => job.cpus);
    return html`<a class="gpu share" data-condition="held" tabindex="-1" href=${nodeLink(node.name)}
      style=${{ "--holder": `var(--${seriesOf(user)})`, flexGrow: cpus }}>
      <small>${user}</small><b>${plural(cpus, "CPU")}, ${plural(jobs.length, "job")}</b>
    </a>`;
  });
  const condition = takesWork(node) ? "free" : "off";
  return html`${shares}${node.free.cpus > 0 && html`<span class="gpu share" data-condition=${condition} style=${{ flexGrow: node.free.cpus }}>
    <small>${condition === "free" ? `${plural(node.free.cpus, "CPU")} free` : "off"}</small>
  </span>`}`;
}

function Row({ node, idle }) {
  const reading = node.stale ? null : node.reading;
  const isShort = node.state === "ready" && node.short_of_disk;
  const state = isShort ? "draining" : node.state;
  return html`<div class="node" role="listitem">
    <a class="node-name" href=${nodeLink(node.name)}>
      <${StateIcon} state=${node.state} /><b>${node.name}</b>
      <small class="quiet">${!takesWork(node) && html`<span data-state=${state}>${isShort ? "short of disk" : node.state}</span> · `}${hardware(node)}</small>
    </a>
    <span class="gpus">
      ${node.gpus.map((gpu) => html`<${GpuTile} node=${node} gpu=${gpu} idle=${idle} />`)}
      ${!node.gpus.length && html`<${CpuShares} node=${node} />`}
    </span>
    <span class="loads wide">
      <${Load} label="CPU" whole=${node.cpus} free=${node.free.cpus} used=${reading?.cpu_cores} format=${tenths} />
      <${Load} label="Mem" whole=${node.memory} free=${node.free.memory} used=${reading?.memory_bytes} format=${bytes} />
    </span>
  </div>`;
}

export function Nodes({ nodes, idle }) {
  const { query } = route.use();
  const rowHeight = narrow.use() ? 80 : 54;
  const shown = nodes.filter((node) => matches(node, idle, query)).sort((a, b) => !a.gpus.length - !b.gpus.length);
  const tools = nodes.length > 1 && html`
    <${TextFilter} name="find" label="Node, model or user" icon />
    <${SelectFilter} name="show" label="Show" options=${Object.entries(SHOWN).map(([value, [label]]) => [value, label])} />`;
  const empty = nodes.length
    ? html`<${Empty} title="No node matches" />`
    : html`<${Empty} title="No node has joined" command="rota join-token">Make a token, and give it to <code>rota agent --join</code> on each machine.<//>`;
  return html`<${Card} title="Nodes" hint=${number(shown.length)} tools=${tools} flush>
    ${nodes.length >= MAP_FROM && shown.length > 0 && html`<${NodeMap} nodes=${shown} idle=${idle} />`}
    <${Virtual} class="nodes" role="list" aria-label="Nodes" count=${shown.length} rowHeight=${rowHeight} empty=${empty}
      row=${(at) => html`<${Row} key=${shown[at].name} node=${shown[at]} idle=${idle} />`} />
  <//>`;
}
