// The metrics that jobs report: a chart for each, with a line for each job.

import { usePast } from "../clock.js";
import { useCurves } from "../feeds/series.js";
import { metric } from "../format.js";
import { html } from "../ui.js";
import { Chart, overTime, seriesColour } from "./chart.js";

/** A metric's line, by step or by time. A step that repeats replaces the earlier one. */
function line({ points, hasDiverged }, bySteps) {
  const ending = hasDiverged ? "NaN" : null;
  if (!bySteps) return { ending, ...overTime(points, ({ value }) => value) };
  const values = new Map(points.map(({ step, value }) => [step, value]));
  const xs = [...values.keys()].sort((a, b) => a - b);
  return { ending, xs, ys: xs.map((step) => values.get(step)) };
}

/**
 * The curves of each job's `attempt`, or of the last that reported. `only` names the one metric to draw, and `styleOf`
 * gives a job's line its look.
 */
export function Curves({ jobs, attempt = "last", empty = null, only, styleOf }) {
  const curves = useCurves(jobs, attempt, usePast()).data?.curves ?? new Map();
  const names = [...new Set([...curves.values()].flatMap((metrics) => [...metrics.keys()]))].filter((name) => !only || name === only).sort();
  if (!names.length) return empty;
  return names.map((name) => {
    const found = jobs.map((job, index) => ({ job, index, series: curves.get(job.id)?.get(name) })).filter(({ series }) => series);
    const bySteps = found.every(({ series }) => series.points.every(({ step }) => step != null));
    const lines = found.map(({ job, index, series }) => (
      { label: job.name, colour: seriesColour(index), dimmed: job.pruned, ...styleOf?.(job, index), ...line(series, bySteps) }));
    return html`<${Chart} key=${name} title=${name} lines=${lines} format=${metric} steps=${bySteps} free />`;
  });
}
