// Parallel coordinates: an axis for each parameter and for the score, and a line through them for each job.

import { distinctMetrics, plain } from "../format.js";
import { refLink } from "../route.js";
import { html, useSize } from "../ui.js";

const HEIGHT_PX = 240;
const MARGIN = { top: 34, bottom: 14, left: 72, right: 56 };
const MAX_AXES = 12;
const MAX_LABELS = 10;
const LABEL_CHARACTERS = 14;
/** Scores that span more than this factor are drawn on a log scale, or the good ones would all overlap. */
const LOG_RATIO = 100;

const short = (text) => plain(text.length > LABEL_CHARACTERS ? `${text.slice(0, LABEL_CHARACTERS - 1)}…` : text);

/** An axis: `place` takes a value to a height from 0 to 1, and `ticks` are pairs of a value and its label. */
function axisOf(name, values, wantsLog) {
  if (values.every((value) => String(value).trim() && Number.isFinite(Number(value)))) {
    const [low, high] = [Math.min(...values), Math.max(...values)];
    const isLog = low > 0 && (wantsLog ?? high > LOG_RATIO * low);
    const scale = isLog ? Math.log : Number;
    const place = (value) => (high === low ? 0.5 : (scale(value) - scale(low)) / (scale(high) - scale(low)));
    return { name, isLog, values, place, ticks: [...new Set([low, high])].map((value) => [value, distinctMetrics([low, high])(value)]) };
  }
  const distinct = [...new Set(values)].sort();
  const place = (value) => (distinct.length === 1 ? 0.5 : distinct.indexOf(value) / (distinct.length - 1));
  const every = Math.ceil(distinct.length / MAX_LABELS);
  return { name, values, place, ticks: distinct.filter((_, at) => at % every === 0).map((value) => [value, short(value)]) };
}

export function ParallelCoordinates({ rows, objective }) {
  const [ref, { width }] = useSize();
  const names = [...new Set(rows.flatMap(({ params }) => Object.keys(params)))].slice(0, MAX_AXES);
  const valuesOf = (name) => rows.map(({ params }) => (Object.hasOwn(params, name) ? params[name] : ""));
  const axes = [
    ...names.map((name) => axisOf(name, valuesOf(name), objective.search ? objective.log_scale.includes(name) : undefined)),
    axisOf(objective.metric, rows.map(({ metrics }) => metrics[objective.metric])),
  ];
  const x = (at) => MARGIN.left + (at * (width - MARGIN.left - MARGIN.right)) / (axes.length - 1);
  const y = (height) => HEIGHT_PX - MARGIN.bottom - height * (HEIGHT_PX - MARGIN.top - MARGIN.bottom);
  const kind = (row) => (row.name === objective.best ? "best" : row.pruned ? "pruned" : "complete");
  return html`<div class="parallel" ref=${ref}>
    ${width > 0 && names.length > 0 && html`<svg width=${width} height=${HEIGHT_PX} role="group" aria-label="Parallel coordinates">
      ${rows.map((row, number) => html`<a key=${row.id} href=${refLink(row.id)} tabindex="-1" aria-label=${row.name}>
        <polyline data-kind=${kind(row)} points=${axes.map((axis, at) => `${x(at)},${y(axis.place(axis.values[number]))}`).join(" ")}>
          <title>${row.name}: ${plain(axes.map((axis) => `${axis.name}=${axis.values[number]}`).join(" "))}</title>
        </polyline>
      </a>`)}
      ${axes.map((axis, at) => html`<g key=${at}>
        <line x1=${x(at)} x2=${x(at)} y1=${y(0)} y2=${y(1)} />
        <text class="name" x=${x(at)} y="18">${short(axis.name)}${axis.isLog && " (log)"}</text>
        ${axis.ticks.map(([value, label]) => html`<text x=${x(at) - 6} y=${y(axis.place(value)) + 4}>${label}</text>`)}
      </g>`)}
    </svg>`}
  </div>`;
}
