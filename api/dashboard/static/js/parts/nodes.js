// Every node, a row each, with a tile for each GPU.

import { wordFilter } from "../filters.js";
import { amount, bytes, dateTime, number, percent, plain, plural, sum } from "../format.js";
import { nodeLink, route } from "../route.js";
import { isAdmin } from "../session.js";
import { html, narrow } from "../ui.js";
import { BulkAction } from "./bulk.js";
import { SelectFilter, TextFilter } from "./fields.js";
import { colourOfHolder, conditionOf, exact, freeShare, GpuTile, reservedFor, sharesOf, takesWork } from "./gpu.js";
import { Card, Empty, Name } from "./layout.js";
import { NodeMap } from "./map.js";
import { Meter, OTHERS, StateIcon } from "./state.js";
import { Export, useTicks } from "./table.js";
import { Virtual } from "./virtual.js";
import { groupBy } from "./why.js";

/** From this many nodes on, which no longer fit on a screen, a map of all nodes is shown above the list. */
const MAP_FROM = 16;

const has = (condition) => (node, marks) => node.gpus.some((gpu) => conditionOf(node, gpu, marks) === condition);

const SHOWN = {
  "": ["All nodes", () => true],
  free: ["With a free GPU, or share", (node, marks) => node.gpus.some((gpu) => freeShare(node, gpu, marks) > 0)],
  idle: ["With an idle GPU", has("idle")],
  trouble: ["Not ready, or unhealthy", (node, marks) => !takesWork(node) || has("unhealthy")(node, marks)],
};

export function hardware({ gpus, cpus }) {
  const models = [...new Set(gpus.map(({ model }) => model.replace(/^(NVIDIA|Tesla) (GeForce )?/, "").split("-")[0]))];
  return gpus.length ? `${gpus.length} × ${plain(models.join(", ") || "GPU")}` : `${number(cpus)} CPUs`;
}

function filtered(nodes, marks, { find, show }) {
  const [matches, [, isShown]] = [wordFilter(find), SHOWN[Object.hasOwn(SHOWN, show) ? show : ""]];
  const words = (node) => [node.name, node.state, hardware(node), ...Object.entries(node.labels).map((pair) => pair.join("=")), ...node.jobs.map(({ user }) => user)];
  return nodes.filter((node) => (!find || matches(words(node).join(" "))) && isShown(node, marks));
}

const columns = (marks) => [
  ["Node", ({ name }) => name],
  ["State", ({ state }) => state],
  ["Hardware", hardware],
  ["GPUs", ({ gpus }) => gpus.length],
  ["GPUs allocated", (node) => exact(sum(node.gpus.flatMap((gpu) => sharesOf(node, gpu)), ({ share }) => share))],
  ["GPUs free", (node) => exact(sum(node.gpus, (gpu) => freeShare(node, gpu, marks)))],
  ["CPUs", ({ cpus }) => cpus],
  ["CPUs allocated", ({ cpus, free }) => exact(cpus - free.cpus)],
  ["Memory bytes", ({ memory }) => memory],
  ["Memory bytes allocated", ({ memory, free }) => memory - free.memory],
].map(([label, value]) => ({ label, value }));

function bulkActions(nodes) {
  const isDrained = ({ state }) => state === "draining" || state === "drained";
  const action = (label, items, detail) => html`<${BulkAction} key=${label} label=${label} noun="node" items=${items} nameOf=${({ name }) => name} detail=${detail}
    request=${({ name }) => ({ path: `nodes/${encodeURIComponent(name)}/${label.toLowerCase()}` })} />`;
  return [
    action("Drain", nodes.filter((node) => !isDrained(node)), "They will get no new work. The jobs on them will run to their end."),
    action("Undrain", nodes.filter(isDrained)),
  ];
}

function Load({ label, whole, free, used, format }) {
  const title = `${format(whole - free)} of ${format(whole)} allocated; ${used == null ? "no reading" : `${format(used)} really used`}`;
  return html`<span class="load" title=${title}>
    <span class="quiet">${label}</span><${Meter} held=${whole - free} used=${used} whole=${whole} /><span>${percent((whole - free) / (whole || 1))}</span>
  </span>`;
}

/** For a node without GPUs: each user's share of its CPUs, in place of the GPU tiles. */
function CpuShares({ node, marks }) {
  const tile = (condition, cpus, user, above, below) => cpus > 0 && html`<a class="gpu share" data-condition=${condition} tabindex="-1" href=${nodeLink(node.name)}
    title=${`${above}: ${below}`} style=${{ "--holder": `var(--${colourOfHolder(user)})`, flexGrow: cpus }}><small>${above}</small><b>${below}</b></a>`;
  const held = groupBy(node.jobs, ({ user }) => user).map(([user, jobs]) => {
    const cpus = sum(jobs, (job) => job.cpus);
    return tile("held", cpus, user, user, `${plural(cpus, "CPU")}, ${plural(jobs.length, "job")}`);
  });
  const unseen = exact(node.cpus - node.free.cpus - sum(node.jobs, ({ cpus }) => cpus));
  const reserved = marks.reserved.get(node.name) ?? [];
  const free = exact(node.free.cpus - sum(reserved, ({ cpus }) => cpus));
  const condition = takesWork(node) ? "free" : "off";
  return html`
    ${held}
    ${tile("held", unseen, null, OTHERS, plural(unseen, "CPU"))}
    ${reserved.map((each) => tile("reserved", each.cpus, null, reservedFor(each), plural(each.cpus, "CPU")))}
    ${free > 0 && html`<span class="gpu share" data-condition=${condition} style=${{ flexGrow: free }}>
      <small>${condition === "free" ? `${plural(free, "CPU")} free` : "off"}</small>
    </span>`}`;
}

function Row({ node, marks, box }) {
  const reading = node.stale ? null : node.reading;
  const isShort = node.state === "ready" && node.short_of_disk;
  const planned = node.maintenance?.find(({ started }) => !started);
  const state = isShort ? "draining" : node.state;
  return html`<div class="node" role="listitem">
    <span class="node-head">${box}<a class="node-name" href=${nodeLink(node.name)}>
      <${StateIcon} state=${node.state} /><b><${Name} text=${node.name} /></b>
      <small class="quiet">${!takesWork(node) && html`<span data-state=${state}>${isShort ? "short of disk" : node.state}</span> · `}${planned && html`<span data-state="draining" title=${`From ${dateTime(planned.starts_at)}`}>maintenance due</span> · `}${hardware(node)}</small>
    </a></span>
    <span class="gpus">
      ${node.gpus.map((gpu) => html`<${GpuTile} node=${node} gpu=${gpu} marks=${marks} />`)}
      ${!node.gpus.length && html`<${CpuShares} node=${node} marks=${marks} />`}
    </span>
    <span class="loads wide">
      <${Load} label="CPU" whole=${node.cpus} free=${node.free.cpus} used=${reading?.cpu_cores} format=${amount} />
      <${Load} label="Mem" whole=${node.memory} free=${node.free.memory} used=${reading?.memory_bytes} format=${bytes} />
    </span>
  </div>`;
}

export function Nodes({ nodes, marks }) {
  const { query } = route.use();
  const rowHeight = narrow.use() ? 80 : 54;
  const shown = filtered(nodes, marks, query).sort((a, b) => !a.gpus.length - !b.gpus.length);
  const boxes = useTicks(isAdmin() && !query.at && { idOf: ({ name }) => name, actions: bulkActions }, shown);
  const tools = nodes.length > 1 && html`
    <${TextFilter} name="find" label="Node, model or user" icon />
    <${SelectFilter} name="show" label="Show" options=${Object.entries(SHOWN).map(([value, [label]]) => [value, label])} />`;
  const empty = nodes.length
    ? html`<${Empty} title=${query.at && query.show === "idle" ? "Idle GPUs are not known for the past" : "No node matches"} />`
    : html`<${Empty} title="No node has joined" command="rota join-token">Make a token, and give it to <code>rota agent --join</code> on each machine.<//>`;
  return html`<${Card} title="Nodes" tools=${tools} flush>
    ${nodes.length >= MAP_FROM && shown.length > 0 && html`<${NodeMap} nodes=${shown} marks=${marks} />`}
    <${Virtual} class="nodes" role="list" aria-label="Nodes" count=${shown.length} rowHeight=${rowHeight} empty=${empty}
      row=${(at) => html`<${Row} key=${shown[at].name} node=${shown[at]} marks=${marks} box=${boxes.one(shown[at])} />`} />
    ${shown.length > 0 && html`<div class="table-foot">
      ${boxes.all}
      <span class="quiet count">${shown.length < nodes.length && `${number(shown.length)} of `}${plural(nodes.length, "node")}</span>
      ${boxes.bar}
      <${Export} label="Nodes" columns=${columns(marks)} items=${shown} />
    </div>`}
  <//>`;
}
