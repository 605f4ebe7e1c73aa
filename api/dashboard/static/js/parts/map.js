// A large cluster on one canvas: a small block for each node, and in it a cell for each GPU.

import { percent } from "../format.js";
import { nodeLink } from "../route.js";
import { colourOf, SERIES, seriesOf, useTheme } from "../theme.js";
import { html, useLayoutEffect, useMemo, useRef, useSize } from "../ui.js";
import { colourOfHolder, conditionOf, isUp, readingOf, sharesOf } from "./gpu.js";

const CELLS_ACROSS = 4;
const TINT = 0.3;
const COLOURS = ["line", "bad", "warn", "faint", "accent", "violet", ...Array.from({ length: SERIES }, (_, at) => `series-${at}`)];

const hostLoad = (node) => (node.stale || node.reading?.cpu_cores == null ? null : node.reading.cpu_cores / node.cpus);

function cross(pen, x, y, width, height) {
  pen.beginPath();
  pen.moveTo(x, y), pen.lineTo(x + width, y + height);
  pen.moveTo(x + width, y), pen.lineTo(x, y + height);
  pen.stroke();
}

const outline = (pen, x, y, width, height) => pen.strokeRect(x + 0.5, y + 0.5, width - 1, height - 1);

/** The map's image. Cells are written straight to pixels: drawing thousands of rectangles would take several frames. */
class Picture {
  #image;
  #pixels;
  #colours;
  #packed;
  #marks = [];

  constructor({ width, height }, colours) {
    const packed = (colour) => colour.match(/\d+/g).slice(0, 3).reduce((all, part, at) => all | (part << (8 * at)), 0);
    this.#image = new ImageData(width, height);
    this.#pixels = new Int32Array(this.#image.data.buffer);
    this.#colours = colours;
    this.#packed = Object.fromEntries(COLOURS.map((name) => [name, packed(colours[name])]));
  }

  /** Tints a cell, and fills it with solid colour from the bottom up to the ratio `busy`. */
  fill(colour, busy, x, y, width, height) {
    const [pixels, across, rgb, scale] = [this.#pixels, this.#image.width, this.#packed[colour], devicePixelRatio];
    const [left, right] = [Math.round(x * scale), Math.round((x + width) * scale)];
    const [top, bottom] = [Math.round(y * scale), Math.round((y + height) * scale)];
    const level = bottom - busy * (bottom - top);
    for (let row = top; row < bottom; row++) {
      const covered = Math.min(1, Math.max(0, row + 1 - level));
      const pixel = rgb | ((255 * (TINT + (1 - TINT) * covered)) << 24);
      for (let at = row * across + left; at < row * across + right; at++) pixels[at] = pixel;
    }
  }

  mark(draw, colour, ...cell) {
    this.#marks.push({ draw, colour, cell });
  }

  show(pen) {
    pen.putImageData(this.#image, 0, 0);
    pen.scale(devicePixelRatio, devicePixelRatio);
    for (const { draw, colour, cell } of this.#marks) {
      pen.strokeStyle = this.#colours[colour];
      draw(pen, ...cell);
    }
  }
}

function drawNode(picture, node, marks, x, y, { width, height }) {
  if (!isUp(node)) return picture.mark(cross, "bad", x, y, width - 1, height - 1);
  if (!node.gpus.length) {
    const colour = node.jobs.length ? seriesOf(node.jobs[0].user) : "faint";
    return picture.fill(colour, Math.min(1, hostLoad(node)), x, y, width - 1, height - 1);
  }
  const across = Math.min(CELLS_ACROSS, node.gpus.length);
  const [stepX, stepY] = [width / across, height / Math.ceil(node.gpus.length / across)];
  node.gpus.forEach((gpu, at) => {
    const [left, top] = [x + (at % across) * stepX, y + Math.floor(at / across) * stepY];
    const condition = conditionOf(node, gpu, marks);
    if (condition === "unhealthy") return picture.mark(cross, "bad", left, top, stepX - 1, stepY - 1);
    if (condition === "idle") return picture.mark(outline, "warn", left, top, stepX - 1, stepY - 1);
    if (condition === "reserved") return picture.mark(outline, "violet", left, top, stepX - 1, stepY - 1);
    if (condition === "free" || condition === "off") return picture.fill("line", Number(condition === "free"), left, top, stepX - 1, stepY - 1);
    if (gpu.free > 0) picture.fill("line", 1, left, top, stepX - 1, stepY - 1);
    const colour = colourOfHolder(sharesOf(node, gpu)[0]?.user);
    picture.fill(colour, readingOf(node, gpu)?.utilization ?? 0, left, top, (stepX - 1) * (1 - gpu.free), stepY - 1);
  });
}

export function NodeMap({ nodes, marks }) {
  const [ref, { width }] = useSize();
  const canvas = useRef();
  const colours = useMemo(() => Object.fromEntries(COLOURS.map((name) => [name, colourOf(name)])), [useTheme()]);
  const block = nodes.length > 300 ? { width: 16, height: 10, gap: 3 } : { width: 32, height: 20, gap: 5 };
  const [stepX, stepY] = [block.width + block.gap, block.height + block.gap];
  const across = Math.max(1, Math.floor(width / stepX));
  const height = width && Math.ceil(nodes.length / across) * stepY;

  useLayoutEffect(() => {
    if (!width) return;
    Object.assign(canvas.current, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const picture = new Picture(canvas.current, colours);
    nodes.forEach((node, at) => drawNode(picture, node, marks, (at % across) * stepX, Math.floor(at / across) * stepY, block));
    picture.show(canvas.current.getContext("2d"));
  }, [nodes, marks, width, colours]);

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
