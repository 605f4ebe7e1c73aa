// A search, or a grid with an objective: its best job, the best score so far, its parameters and its curves.

import { metric, number, plain } from "../format.js";
import { refLink } from "../route.js";
import { html, useMemo } from "../ui.js";
import { ExtendSearch } from "./actions.js";
import { Chart } from "./chart.js";
import { Curves } from "./curves.js";
import { Card, Empty, Facts } from "./layout.js";
import { ParallelCoordinates } from "./parallel-coordinates.js";

const CURVES = 24;
const MAX_LINES = 1000;

const indexOf = (row) => Number(row.name.slice(row.name.lastIndexOf(".") + 1));

/** The best score after each job, counting only jobs that ran to their end. */
function bestSoFar(complete, { metric: name, direction }) {
  const better = direction === "minimize" ? Math.min : Math.max;
  let best;
  const ys = complete.map(({ metrics }) => (best = better(best ?? metrics[name], metrics[name])));
  return { label: "best", colour: "accent", stepped: true, xs: complete.map(indexOf), ys };
}

function Search({ experiment, group }) {
  const { objective } = group;
  const { rows, version } = experiment.jobs;
  const scored = useMemo(
    () => rows.filter((row) => row.name.replace(/\.\d+$/, "") === group.name && Object.hasOwn(row.metrics, objective.metric)),
    [rows, version, group.name],
  );
  const isBest = (row) => row.name === objective.best;
  const latest = (jobs, count) => [...jobs.filter((row) => !isBest(row)).slice(-count), ...jobs.filter(isBest)];
  const ended = scored.filter((row) => row.state === "succeeded");
  const style = (row) => (isBest(row) ? { colour: "accent", bold: true } : { colour: "muted", dimmed: row.pruned, unlisted: true });
  const parameters = Object.entries(objective.params).map((pair) => pair.join("=")).join(" ");
  const hint = `${objective.direction === "minimize" ? "Lower" : "Higher"} ${plain(objective.metric)} is better. Pruned trials are dimmed`;
  return html`<${Card} title=${group.name} hint=${hint} tools=${html`<${ExtendSearch} experiment=${experiment} group=${group} />`} flush>
    <${Facts} items=${[
      ["Best", objective.best && html`<a href=${refLink(`${experiment.id}/${objective.best}`)}>${objective.best}</a>`],
      [plain(objective.metric), objective.best && metric(objective.score)],
      ["Parameters", parameters && html`<code>${plain(parameters)}</code>`],
      objective.search && ["Pruned", number(objective.pruned)],
    ]} />
    ${scored.length === 0 ? html`<${Empty} title=${`No job has reported ${plain(objective.metric)} yet`} />` : html`
      <div class="charts halves">
        <${Chart} title="Best so far" lines=${[bestSoFar(ended.filter((row) => !row.pruned), objective)]} format=${metric} steps="job" free />
        <${Curves} jobs=${latest(scored, CURVES)} only=${objective.metric} styleOf=${style} />
      </div>
      <${ParallelCoordinates} rows=${latest(ended, MAX_LINES)} objective=${objective} />`}
  <//>`;
}

export const Searches = ({ experiment }) =>
  experiment.groups.filter(({ objective }) => objective).map((group) => html`<${Search} key=${group.name} experiment=${experiment} group=${group} />`);
