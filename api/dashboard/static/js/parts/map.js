// A large cluster on one canvas: a small block for each node, and in it a cell for each GPU.

import { percent } from "../format.js";
import { nodeLink } from "../route.js";
import { colourOf, SERIES, seriesOf, useTheme } from "../theme.js";
import { html, useLayoutEffect, useMemo, useRef, useSize } from "../ui.js";
import { conditionOf, holdersOf, isUp, readingOf } from "./gpu.js";

const CELLS_ACROSS = 4;
const COLOURS = ["line", "bad", "warn", "faint", "accent", ...Array.from({ length: SERIES }, (_, at) => `series-${at}`)];

const hostLoad = (node) => (node.stale ? 0 : (node.reading?.cpu_cores ?? 0) / node.cpus);

function cross(pen, x, y, width, height) {
  pen.beginPath();
  pen.moveTo(x, y), pen.lineTo(x + width, y + height);
  pen.moveTo(x + width, y), pen.lineTo(x, y + height);
  pen.stroke();
}

/** Filled from the bottom as far as it is busy, over a tint that says it is held. */
function fill(pen, colour, busy, x, y, width, height) {
  pen.fillStyle = colour;
  pen.globalAlpha = 0.3;
  pen.fillRect(x, y, width, height);
  pen.globalAlpha = 1;
  pen.fillRect(x, y + height * (1 - busy), width, height * busy);
}

function drawNode(pen, colours, node, idle, x, y, { width, height }) {
  pen.strokeStyle = colours.bad;
  if (!isUp(node)) return cross(pen, x, y, width - 1, height - 1);
  if (!node.gpus.length) {
    const colour = node.jobs.length ? colours[seriesOf(node.jobs[0].user)] : colours.faint;
    return fill(pen, colour, Math.min(1, hostLoad(node)), x, y, width - 1, height - 1);
  }
  const across = Math.min(CELLS_ACROSS, node.gpus.length);
  const [stepX, stepY] = [width / across, height / Math.ceil(node.gpus.length / across)];
  node.gpus.forEach((gpu, at) => {
    const cell = [x + (at % across) * stepX, y + Math.floor(at / across) * stepY, stepX - 1, stepY - 1];
    const condition = conditionOf(node, gpu, idle);
    const user = holdersOf(node, gpu)[0]?.user;
    pen.strokeStyle = condition === "idle" ? colours.warn : colours.bad;
    pen.fillStyle = colours.line;
    if (condition === "unhealthy") cross(pen, ...cell);
    else if (condition === "idle") pen.strokeRect(cell[0] + 0.5, cell[1] + 0.5, cell[2] - 1, cell[3] - 1);
    else if (condition === "free" || condition === "off") pen.fillRect(...cell);
    else fill(pen, colours[user ? seriesOf(user) : "faint"], readingOf(node, gpu)?.utilization ?? 0, ...cell);
  });
}

export function NodeMap({ nodes, idle }) {
  const [ref, { width }] = useSize();
  const canvas = useRef();
  const colours = useMemo(() => Object.fromEntries(COLOURS.map((name) => [name, colourOf(name)])), [useTheme()]);
  const block = nodes.length > 300 ? { width: 16, height: 10, gap: 3 } : { width: 32, height: 20, gap: 5 };
  const [stepX, stepY] = [block.width + block.gap, block.height + block.gap];
  const across = Math.max(1, Math.floor(width / stepX));
  const height = width && Math.ceil(nodes.length / across) * stepY;

  useLayoutEffect(() => {
    Object.assign(canvas.current, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const pen = canvas.current.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    if (!width) return;
    nodes.forEach((node, at) => drawNode(pen, colours, node, idle, (at % across) * stepX, Math.floor(at / across) * stepY, block));
  }, [nodes, idle, width, colours]);

  const under = ({ offsetX, offsetY }) =>
    offsetX < across * stepX ? nodes[Math.floor(offsetY / stepY) * across + Math.floor(offsetX / stepX)] : null;

  function onPointerMove(event) {
    const node = under(event);
    event.target.title = node ? `${node.name}: ${node.state}, CPUs ${percent(hostLoad(node))} busy` : "";
  }

  function onClick(event) {
    if (under(event)) location.hash = nodeLink(under(event).name);
  }

  return html`<div class="map"><div ref=${ref}>
    <canvas ref=${canvas} role="img" aria-label="Every node; the table below has the same" style=${{ height: `${height}px` }}
      onPointerMove=${onPointerMove} onClick=${onClick} />
  </div></div>`;
}
