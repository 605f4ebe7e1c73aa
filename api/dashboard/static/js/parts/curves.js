// The metrics that jobs report: a chart for each, with a line for each job.

import { usePast } from "../clock.js";
import { useCurves } from "../feeds/series.js";
import { metric } from "../format.js";
import { html } from "../ui.js";
import { Chart, overTime, seriesColour } from "./chart.js";

/** A metric's line, by step or by time. Steps that repeat, as after a retry, replace the earlier ones. */
function line(points, bySteps) {
  if (!bySteps) return overTime(points, ({ value }) => value);
  const values = new Map(points.map(({ step, value }) => [step, value]));
  const xs = [...values.keys()].sort((a, b) => a - b);
  return { xs, ys: xs.map((step) => values.get(step)) };
}

/** `only` names the one metric to draw, and `styleOf` gives a job's line its look. */
export function Curves({ jobs, empty = null, only, styleOf }) {
  const curves = useCurves(jobs, usePast()).data?.curves ?? new Map();
  const names = [...new Set([...curves.values()].flatMap((metrics) => [...metrics.keys()]))].filter((name) => !only || name === only).sort();
  if (!names.length) return empty;
  return names.map((name) => {
    const found = jobs.map((job, index) => ({ job, index, points: curves.get(job.id)?.get(name)?.points ?? [] }));
    const bySteps = found.every(({ points }) => points.every(({ step }) => step != null));
    const lines = found
      .filter(({ points }) => points.length)
      .map(({ job, index, points }) => ({ label: job.name, colour: seriesColour(index), dimmed: job.pruned, ...styleOf?.(job), ...line(points, bySteps) }));
    return html`<${Chart} key=${name} title=${name} lines=${lines} format=${metric} steps=${bySteps} free />`;
  });
}
