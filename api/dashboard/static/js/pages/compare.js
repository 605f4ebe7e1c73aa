// Runs side by side: their curves, the parameters in which they differ, and the best of them. `?runs=` lists them.

import { useAnswer, useRefresh } from "../feeds/feed.js";
import { distinctMetrics, number, plain, plural } from "../format.js";
import { get, pathOf } from "../http.js";
import { seriesColour } from "../parts/chart.js";
import { Curves } from "../parts/curves.js";
import { SelectFilter } from "../parts/fields.js";
import { Icon } from "../parts/icon.js";
import { Callout, Card, Empty, Heading, Name, nameWidth, Pending, withCode } from "../parts/layout.js";
import { Diff } from "../parts/provenance.js";
import { metricColumn, own, paramColumn } from "../parts/results.js";
import { ENDED, State } from "../parts/state.js";
import { Table } from "../parts/table.js";
import { MAX_COMPARED } from "../parts/ticked.js";
import { link, refLink, route, setQuery } from "../route.js";
import { SERIES } from "../theme.js";
import { html, useRef } from "../ui.js";

const MAX_RUNS = 200;
const MAX_COLUMNS = 40;
const DRAWN = 2 * SERIES;
const REFRESH_MS = 5000;
const LOWER_IS_BETTER = /loss|err|perplex|ppl|wer|mse|mae|latency|time|cost/i;
const GOALS = [["min", "Lowest is best"], ["max", "Highest is best"]];

/** The runs that the references name, and a sentence for each reference that names none. */
async function load(_, { refs }, signal) {
  const unless = (ref) => (problem) => (problem.passing ? Promise.reject(problem) : `${ref}: ${problem.message}`);
  const ids = [...new Set(refs.map((ref) => ref.split("/")[0]))];
  const [lists, experiments] = await Promise.all([
    Promise.all(refs.map((ref) => get(`${pathOf(ref)}/results`, { limit: MAX_RUNS + 1 }, signal).catch(unless(ref)))),
    Promise.all(ids.map((id) => get(pathOf(id), { limit: 0 }, signal).catch(unless(id)))),
  ]);
  const runs = new Map(lists.filter(Array.isArray).flat().map((run) => [run.id, run]));
  return {
    runs: [...runs.values()].slice(0, MAX_RUNS),
    isCut: runs.size > MAX_RUNS,
    missing: lists.filter((each) => !Array.isArray(each)),
    experiments: new Map(experiments.filter(({ id }) => id).map((each) => [String(each.id), each])),
  };
}

const namesIn = (runs, field) => [...new Set(runs.flatMap((run) => Object.keys(run[field])))];

/** The metric that ranks the runs and its direction: as in the URL, or else as a search has it, or else guessed. */
function defaultRanking(metrics, experiments, chosen) {
  const objectives = [...experiments.values()].flatMap(({ groups }) => groups.flatMap(({ objective }) => objective ?? []));
  const first = objectives.find(({ metric }) => metrics.includes(metric))?.metric ?? metrics.find((name) => LOWER_IS_BETTER.test(name)) ?? metrics[0];
  const by = metrics.includes(chosen) ? chosen : first;
  const stated = objectives.find(({ metric }) => metric === by)?.direction.slice(0, 3);
  return { first, by, goal: stated ?? (LOWER_IS_BETTER.test(by) ? "min" : "max") };
}

function Comparison({ runs, experiments }) {
  const { query } = route.use();
  const metrics = namesIn(runs, "metrics").sort();
  const { first, by, goal } = defaultRanking(metrics, experiments, query.by);
  const sign = (query.goal ?? goal) === "min" ? 1 : -1;
  const score = (run) => sign * (own(run.metrics, by) ?? sign * Infinity);
  const ranked = runs.toSorted((a, b) => (score(a) === score(b) ? 0 : score(a) - score(b)));
  // As in a search, a run that was cut short cannot be the best.
  const candidates = ranked.filter((run) => Number.isFinite(score(run)) && !run.pruned && !["failed", "cancelled"].includes(run.state));
  const isBest = (run) => candidates.includes(run) && score(run) === score(candidates[0]);
  const drawn = runs.filter((run) => ranked.indexOf(run) < DRAWN);
  const differs = (name) => runs.some((run) => own(run.params, name) !== own(runs[0].params, name));
  const params = namesIn(runs, "params");
  const same = params.filter((name) => !differs(name)).map((name) => `${name}=${runs[0].params[name]}`);
  const experimentOf = ({ id }) => experiments.get(id.split("/")[0])?.name ?? "";

  const name = (run) => html`
    <i class="swatch" style=${{ background: drawn.includes(run) ? `var(--${seriesColour(drawn.indexOf(run))})` : "none" }} />
    <${Name} text=${run.id} href=${refLink(run.id)} />${isBest(run) && html`<b class="best">best</b>`}`;
  const remove = (run) => html`<button class="square bare" aria-label=${`Leave out ${run.id}`} title="Leave it out"
    onClick=${() => setQuery({ runs: runs.filter((each) => each !== run).map(({ id }) => id).join() })}><${Icon} name="failed" /></button>`;
  const columns = [
    { label: "Run", px: nameWidth(runs.map(({ id }) => id)) + 50, grow: 1, cell: name, value: ({ id }) => id },
    { label: "Best", value: isBest },
    experiments.size > 1 && { label: "Experiment", px: 140, grow: 1, wide: true, cell: (run) => html`<${Name} text=${experimentOf(run)} />`, value: experimentOf },
    { label: "State", px: 112, wide: true, cell: (run) => html`<${State} state=${run.pruned ? "skipped" : run.state}>${run.pruned ? "pruned" : run.state}<//>`, value: ({ state }) => state },
    ...params.filter(differs).slice(0, MAX_COLUMNS).map((each) => paramColumn(each)),
    ...metrics.toSorted((a, b) => (b === by) - (a === by)).slice(0, MAX_COLUMNS).map((each) => metricColumn(each, distinctMetrics(runs.map((run) => own(run.metrics, each))))),
    runs.length <= MAX_COMPARED && { label: "", px: 44, right: true, cell: remove },
  ];
  const tools = metrics.length > 0 && html`
    <${SelectFilter} name="by" label="Ranked by" options=${metrics.map((each) => [each, plain(each)])} initial=${first} />
    <${SelectFilter} name="goal" label="Direction" options=${GOALS} initial=${goal} />`;
  return html`<${Card} title=${plural(runs.length, "run")} hint=${runs.length > DRAWN && `The best ${DRAWN} are drawn`} tools=${tools} flush>
    <div class="charts halves">
      <${Curves} jobs=${drawn.map((run) => ({ ...run, name: run.id }))} styleOf=${(run, at) => ({ dashed: at >= SERIES, bold: isBest(runs.find(({ id }) => id === run.id)) })} />
    </div>
    <${Table} label="Runs" noun="run" columns=${columns.map((each) => each && { ...each, key: null })} items=${ranked} keyOf=${({ id }) => id} rowHeight=${32} size="medium" />
    ${same.length > 0 && html`<div class="notes"><p>The same in all: <code>${plain(same.join(" "))}</code></p></div>`}
  <//>`;
}

export function ComparePage() {
  const refs = [...new Set((route.use().query.runs ?? "").split(",").filter(Boolean))];
  const last = useRef();
  const version = useRefresh(last.current, last.current?.runs.some(({ state }) => !ENDED.includes(state)) && REFRESH_MS);
  const { data, problem } = useAnswer(refs.length ? "runs" : null, { refs: refs.slice(0, MAX_COMPARED) }, version, load);
  last.current = data;
  return html`
    <${Heading} title="Compare" trail=${[["Experiments", link(["experiments"])]]} />
    ${data?.missing.map((text) => html`<${Callout}>${withCode(text)}<//>`)}
    ${refs.length > MAX_COMPARED && html`<${Callout}>Only the first ${MAX_COMPARED} of the ${number(refs.length)} choices are compared.<//>`}
    ${data?.isCut && html`<${Callout}>Only the first ${MAX_RUNS} runs are compared. Select fewer in each experiment's table of jobs.<//>`}
    ${!refs.length ? html`<${Card}><${Empty} title="No run is chosen">Select experiments, or jobs in one or several experiments, and then Compare.<//><//>`
      : !data ? html`<${Pending} problem=${problem} />`
      : data.runs.length > 0 && html`<${Comparison} ...${data} />`}
    ${refs.length === 2 && data?.missing.length === 0 && html`<${Diff} a=${refs[0]} b=${refs[1]} />`}`;
}
