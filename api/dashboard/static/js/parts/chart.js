// A line chart on uPlot, whose legend shows the last values, or those under the pointer.

import uPlot from "../../vendor/uplot.js";
import { bytes, clockTime, distinctMetrics, metric, number, plain } from "../format.js";
import { colourOf, SERIES, useTheme } from "../theme.js";
import { html, narrow, useLayoutEffect, useRef, useSize, useState } from "../ui.js";

const HEIGHT_PX = 150;
const FONT = "11px Inter, system-ui, sans-serif";
const LEGEND_ITEMS = 16;
/** How far a time axis reaches to either side of a single reading. Left to uPlot, it would span years. */
const LONE_SECONDS = 30;
const WHOLE_STEPS = Array.from({ length: 48 }, (_, at) => [1, 2, 5][at % 3] * 10 ** Math.floor(at / 3));
const TIME_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, ...[1, 2, 3, 6, 12, 24, 48, 168, 720, 2160, 8760].map((hours) => hours * 3600)];
const BINARY_STEPS = Array.from({ length: 50 }, (_, power) => 2 ** power);

export const seriesColour = (index) => `series-${index % SERIES}`;

/** A line's `{xs, ys}`, from points with a `time` in milliseconds and a function that gives each one's value. */
export function overTime(points, value) {
  return { xs: points.map(({ time }) => time / 1000), ys: points.map((point) => value(point) ?? null) };
}

function timeTicks(_, ticks, __, ___, step) {
  const time = { hour: "2-digit", minute: "2-digit", second: step < 60 ? "2-digit" : undefined, hourCycle: "h23" };
  const format = new Intl.DateTimeFormat(undefined, step < 86400 ? time : { month: "short", day: "numeric" });
  return ticks.map((tick) => format.format(tick * 1000));
}

const translucent = (colour, opacity) => colourOf(colour).replace("rgb(", "rgba(").replace(")", `, ${opacity})`);

/** A y range that separates the values, however close they are. */
function aroundValues(_, low, high) {
  const room = (high - low) / 10 || Math.abs(high) / 10 || 1;
  return [low - room, high + room];
}

function options({ lines, format, steps, max, free }, onCursor) {
  const axis = { stroke: colourOf("faint"), font: FONT, ticks: { show: false }, gap: 6 };
  const fromZero = (_, __, high) => [0, max ?? (high * 1.1 || (format === bytes ? 2 ** 30 : 1))];
  const tick = (value) => (free ? String(Number(value.toPrecision(12))) : format(value));
  const margin = steps ? 1 : LONE_SECONDS;
  const across = ({ data: [xs] }, low, high) => (xs.length === 1 ? [xs[0] - margin, xs[0] + margin] : [low, high]);
  return {
    height: HEIGHT_PX,
    padding: [12, 22, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false }, points: { size: 6 } },
    scales: { x: { time: !steps, range: across }, y: free ? { range: aroundValues } : { range: fromZero } },
    axes: [
      { ...axis, size: 24, space: steps ? 44 : 64, grid: { show: false }, incrs: steps ? WHOLE_STEPS : TIME_STEPS, values: steps ? undefined : timeTicks },
      {
        ...axis,
        size: (_, labels) => Math.max(52, ...(labels ?? []).map((label) => label.length * 6.5 + 16)),
        space: 28,
        grid: { stroke: colourOf("line"), width: 1 },
        incrs: format === bytes ? BINARY_STEPS : undefined,
        values: (_, ticks) => ticks.map(tick),
      },
    ],
    series: [{}, ...lines.map(({ colour, dashed, filled, stepped, dimmed, bold }) => ({
      stroke: dimmed ? translucent(colour, 0.25) : colourOf(colour),
      fill: filled ? translucent(colour, 0.1) : undefined,
      width: bold ? 2.5 : dashed ? 1.25 : 1.5,
      dash: dashed ? [5, 4] : undefined,
      paths: stepped ? uPlot.paths.stepped({ align: 1 }) : undefined,
      points: { show: (plot, index) => plot.data[index].filter((value) => value != null).length === 1 },
    }))],
    hooks: { setCursor: [(plot) => onCursor(plot.cursor.idx)] },
  };
}

/** The lines' data on one shared x axis, as uPlot needs it. A line with a `level` is horizontal. */
function aligned(lines) {
  if (!lines.length) return [[]];
  const [xs, ...columns] = uPlot.join(lines.map(({ xs = [], ys = [] }) => [xs, ys]));
  return [xs, ...lines.map(({ level }, index) => (level == null ? columns[index] : xs.map(() => level)))];
}

/**
 * A line is `{label, colour, xs, ys}` or `{label, colour, level}`, and may be `dashed`, `filled`, `stepped`,
 * `dimmed`, `bold`, or `unlisted` in the legend, where its `ending` replaces its last value. With `steps`, which may be the axis's name, the x axis is not time;
 * with `free` the y axis need not start at zero.
 */
export function Chart(props) {
  const { title, lines, format = number, steps, max } = props;
  const [ref, { width }] = useSize();
  const [cursor, setCursor] = useState(null);
  const plot = useRef();
  const data = aligned(lines);
  const readings = lines.flatMap(({ ys = [] }) => ys.findLast((value) => value != null) ?? []);
  const drawn = width > 0 && readings.length > 0;

  useLayoutEffect(() => {
    if (!drawn) return undefined;
    plot.current = new uPlot({ ...options({ ...props, format }, setCursor), width }, data, ref.current);
    return () => plot.current.destroy();
  }, [drawn, width, useTheme(), lines.map(({ label, colour, dimmed, bold }) => label + colour + dimmed + bold).join(), steps, max]);
  useLayoutEffect(() => void (drawn && plot.current.setData(data)), [lines]);

  const pointed = cursor != null && cursor < data[0].length;
  const valueOf = (index) => data[index + 1].findLast((value, at) => value !== undefined && (!pointed || at <= cursor));
  const inLegend = format === metric ? distinctMetrics(lines.map((_, index) => valueOf(index))) : format;
  return html`<figure class="chart" tabindex=${narrow.use() ? "0" : null} aria-label=${plain(title)}>
    <figcaption>
      <h3>${plain(title)}</h3>
      <span class="quiet">${pointed && (steps ? `${steps === true ? "step" : steps} ${number(data[0][cursor])}` : clockTime(data[0][cursor] * 1000))}</span>
    </figcaption>
    <div class="plot" ref=${ref} data-empty=${drawn ? null : "No readings"} />
    <div class="legend">
      ${drawn && lines.map(({ label, colour, dashed, level, bold, unlisted, ending }, index) => ((index < LEGEND_ITEMS && !unlisted) || bold || level != null) && html`
        <span><i class=${dashed ? "dashed" : null} style=${{ color: `var(--${colour})` }} />${label} <b>${(!pointed && ending) || inLegend(valueOf(index))}</b></span>`)}
    </div>
  </figure>`;
}
