// An experiment's dependency graph. A grid is one box with counts, however many jobs it has.

import { Graph as Layout, layout } from "../../vendor/dagre.js";
import { number } from "../format.js";
import { refLink, route } from "../route.js";
import { html, narrow, useMemo } from "../ui.js";
import { Name } from "./layout.js";
import { Counts, Progress, StateIcon } from "./state.js";

const BOX_WIDTH_PX = { across: 184, downwards: 156 };
const MAX_BOXES = 100;
/** A graph with more edges is not laid out, since that would freeze the page. */
const MAX_EDGES = 400;
/** A box shows the first of these states that any of its jobs is in. */
const TELLING = ["running", "starting", "stopping", "paused", "queued", "blocked", "failed", "cancelled", "succeeded", "skipped"];

function arrange(groups, downwards) {
  const graph = new Layout().setGraph({ rankdir: downwards ? "TB" : "LR", nodesep: 16, ranksep: downwards ? 28 : 48, marginx: 2, marginy: 2 });
  const width = BOX_WIDTH_PX[downwards ? "downwards" : "across"];
  const places = new Map(groups.map(({ name }, place) => [name, String(place)]));
  groups.forEach(({ name, grid }) => graph.setNode(places.get(name), { width, height: grid ? 78 : 40 }));
  for (const { name, needs, when } of groups) {
    needs.filter((need) => places.has(need)).forEach((need) => graph.setEdge(places.get(need), places.get(name), { when }));
  }
  layout(graph);
  const edges = graph.edges().map((edge) => ({ ...graph.edge(edge), from: graph.node(edge.v), to: graph.node(edge.w) }));
  return { ...graph.graph(), boxes: groups.map((_, place) => graph.node(String(place))), edges };
}

/** The SVG path of an edge between two boxes, through dagre's points, which avoid the boxes in between. */
function curve({ from, to, points }, downwards) {
  const side = (box, sign) => (downwards ? { x: box.x, y: box.y + (sign * box.height) / 2 } : { x: box.x + (sign * box.width) / 2, y: box.y });
  const stops = [side(from, 1), ...points.slice(2, -2), side(to, -1)];
  const bends = stops.slice(1).map(({ x, y }, at) => {
    const last = stops[at];
    const [midX, midY] = [(last.x + x) / 2, (last.y + y) / 2];
    return downwards ? `C${last.x} ${midY} ${x} ${midY} ${x} ${y}` : `C${midX} ${last.y} ${midX} ${y} ${x} ${y}`;
  });
  return `M${stops[0].x} ${stops[0].y}${bends.join("")}${downwards ? "m-3.5-5 3.5 4 3.5-4" : "m-5-3.5 4 3.5-4 3.5"}`;
}

function Box({ experiment, group, style }) {
  const { name, grid, size, counts, when } = group;
  const state = TELLING.find((each) => counts[each]);
  const href = grid ? refLink(experiment, { ...route.get().query, group: name, tab: "jobs" }) : refLink(`${experiment}/${name}`);
  const aside = grid ? `× ${number(size)}` : when === "success" ? state : when === "always" ? "always" : "on failure";
  return html`<a class="box" data-state=${state} href=${href} style=${style} title=${name}>
    <span class="box-name"><${StateIcon} state=${state} /><b><${Name} text=${name} /></b><span class=${aside === state ? "quiet own-state" : "quiet"}>${aside}</span></span>
    ${grid && html`<${Progress} counts=${counts} /><${Counts} counts=${counts} brief />`}
  </a>`;
}

export function Graph({ experiment }) {
  const downwards = narrow.use();
  route.use();
  const groups = experiment.groups.slice(0, MAX_BOXES);
  const edgeCount = groups.flatMap(({ needs }) => needs).length;
  const drawn = useMemo(() => edgeCount && edgeCount <= MAX_EDGES && arrange(groups, downwards), [experiment.id, downwards]);
  const box = (group, style) => html`<${Box} key=${group.name} experiment=${experiment.id} group=${group} style=${style} />`;
  const place = ({ x, y, width, height }) => ({ left: `${x - width / 2}px`, top: `${y - height / 2}px`, width: `${width}px`, height: `${height}px` });
  const leftOut = experiment.groups.length - groups.length;
  return html`<div class="graph">
    ${drawn ? html`<div class="drawn" style=${{ width: `${drawn.width}px`, height: `${drawn.height}px` }}>
      <svg width=${drawn.width} height=${drawn.height} aria-hidden="true">
        ${drawn.edges.map((edge) => html`<path d=${curve(edge, downwards)} stroke-dasharray=${edge.when === "success" ? null : "4 3"} />`)}
      </svg>
      ${groups.map((group, at) => box(group, place(drawn.boxes[at])))}
    </div>` : html`<div class="loose">${groups.map((group) => box(group))}</div>`}
    ${edgeCount > MAX_EDGES && html`<p class="quiet">There are too many dependencies to draw.</p>`}
    ${leftOut > 0 && html`<p class="quiet">And ${number(leftOut)} more, in the table below.</p>`}
  </div>`;
}
