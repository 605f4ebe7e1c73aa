// An experiment's jobs, with their parameters beside their metrics, and the curves of the first few.

import { useNow } from "../clock.js";
import { MAX_ROWS } from "../feeds/experiment.js";
import { jobFilter, numberIn } from "../filters.js";
import { distinctMetrics, number, plain } from "../format.js";
import { refLink, route, setQuery } from "../route.js";
import { html, narrow, useMemo } from "../ui.js";
import { seriesColour } from "./chart.js";
import { Curves } from "./curves.js";
import { SelectFilter, TextFilter } from "./fields.js";
import { Card, Empty, Name, nameWidth } from "./layout.js";
import { JOB_STATES, State, total } from "./state.js";
import { Table } from "./table.js";
import { tickedJobs, TickedWork } from "./ticked.js";

const MAX_COLUMNS = 40;
const CURVES = 5;
/** A table with more rows is re-sorted and re-filtered only as rows load and every `RESORT_MS`, not at each change. */
const EAGER_ROWS = 5000;
const RESORT_MS = 3000;
/** A column's digits are chosen to tell apart this many of its first rows. */
const DISTINCT_ROWS = 200;

export const own = (values, name) => (Object.hasOwn(values, name) ? values[name] : null);

const width = (name) => Math.min(200, Math.max(96, name.length * 7 + 40));

/** The columns of a parameter and of a metric. `rowOf` finds the job of one of the table's items. */
export function paramColumn(name, rowOf = (row) => row) {
  const value = (item) => own(rowOf(item).params, name);
  return { label: plain(name), header: name, key: `param:${name}`, px: width(name), grow: 1, value, cell: (item) => html`<${Name} text=${value(item) ?? ""} code />` };
}

export function metricColumn(name, format, rowOf = (row) => row) {
  const value = (item) => own(rowOf(item).metrics, name);
  return { label: plain(name), header: name, key: `metric:${name}`, px: width(name), grow: 1, right: true, value, cell: (item) => html`<span title=${value(item)}>${format(value(item))}</span>` };
}

/** The sort value for a column key: `state`, `param:NAME` or `metric:NAME`. Numeric parameters sort as numbers. */
function sortValue(key) {
  const [, kind, name] = key.match(/^(\w*):?(.*)$/s);
  if (kind === "state") return (row) => JOB_STATES.indexOf(row.state);
  if (kind === "metric") return (row) => own(row.metrics, name);
  if (kind !== "param") return (_, place) => place;
  return (row) => numberIn(own(row.params, name)) ?? own(row.params, name);
}

/** The indices of the rows to show, in order. Rows without the sorted value come last in both directions. */
function arrange(rows, { sort, desc, state, group, find }) {
  const matches = jobFilter(find);
  const wanted = (row) => (!state || row.state === state) && (!group || row.name.replace(/\.\d+$/, "") === group) && matches(row);
  const places = [...rows.keys()].filter((place) => wanted(rows[place]));
  if (!sort) return places;
  const values = rows.map(sortValue(sort));
  const tier = (value) => (value == null ? 2 : typeof value === "string" ? 1 : 0);
  const sign = desc ? -1 : 1;
  return places.sort((a, b) => {
    const [left, right] = [values[a], values[b]];
    return tier(left) - tier(right) || sign * (left < right ? -1 : left > right ? 1 : 0);
  });
}

function namesIn(rows, places, field) {
  const names = new Set();
  for (const place of places) for (const name in rows[place][field]) names.add(name);
  return [...names].slice(0, MAX_COLUMNS);
}

function survey(rows, query) {
  const places = arrange(rows, query);
  const measured = places.filter((place) => Object.keys(rows[place].metrics).length).slice(0, CURVES);
  return { places, measured, params: namesIn(rows, places, "params"), metrics: namesIn(rows, places, "metrics").sort() };
}

export function Results({ experiment }) {
  const { query } = route.use();
  const { jobs, groups, counts } = experiment;
  const { rows } = jobs;
  const onPhone = narrow.use();
  const settled = useMemo(() => jobs.version, [rows.length, Math.floor(useNow() / RESORT_MS)]);
  const freshness = rows.length > EAGER_ROWS ? settled : jobs.version;
  const { places, measured, params, metrics } = useMemo(() => survey(rows, query), [jobs, rows.length, freshness, query]);

  const swatch = (place) => measured.includes(place) && html`<i class="swatch" title="Drawn above"
    style=${{ background: `var(--${seriesColour(measured.indexOf(place))})` }} />`;
  const best = new Set(groups.flatMap(({ objective }) => objective?.best ?? []));
  const rowOf = (place) => rows[place];
  const first = places.slice(0, DISTINCT_ROWS).map(rowOf);
  const nameCell = (row, place) => html`<${Name} text=${row.name} href=${refLink(row.id)} />${swatch(place)}${best.has(row.name) && html`<b class="best">best</b>`}`;
  const stateOf = (place) => (rows[place].pruned ? "pruned" : rows[place].state);
  const columns = [
    {
      label: "Job", key: "job", px: Math.min(onPhone ? 150 : Infinity, nameWidth(first.map(({ name }) => name)) + (best.size ? 60 : 24)), grow: 1,
      cell: (at) => nameCell(rows[at], at), value: (at) => rows[at].name,
    },
    { label: "State", key: "state", px: 118, grow: 1, cell: (at) => html`<${State} state=${rows[at].pruned ? "skipped" : rows[at].state}>${stateOf(at)}<//>`, value: stateOf },
    ...params.map((name) => paramColumn(name, rowOf)),
    ...metrics.map((name) => metricColumn(name, distinctMetrics(first.map((row) => own(row.metrics, name))), rowOf)),
  ];
  const asWork = (at) => ({ id: rows[at].id, user: experiment.user, removed: experiment.removed, counts: { [rows[at].state]: 1 } });
  const ticks = { store: tickedJobs, idOf: (at) => rows[at].id, actions: (ticked, refs) => html`<${TickedWork} noun="job" items=${ticked.map(asWork)} refs=${refs} />` };
  const grids = groups.filter(({ grid }) => grid).map(({ name }) => [name, name]);
  const states = JOB_STATES.filter((state) => counts[state]).map((state) => [state, `${number(counts[state])} ${state}`]);
  const loaded = rows.length < total(counts) ? (rows.length < MAX_ROWS ? "loading more…" : "rota results has the rest") : null;

  return html`<${Card} flush>
    <div class="toolbar">
      <${TextFilter} name="find" label="Name, lr=0.1 or loss<2" icon />
      <${SelectFilter} name="state" label="State" options=${[["", "Any state"], ...states]} />
      ${(query.group || (groups.length > 1 && grids.length > 0)) && html`<${SelectFilter} name="group" label="Grid" options=${[["", "All jobs"], ...grids]} />`}
      <span class="quiet push" role="status">${number(places.length)} of ${number(total(counts))} jobs${loaded && `; ${loaded}`}</span>
    </div>
    <div class="charts"><${Curves} jobs=${measured.map((place) => rows[place])} /></div>
    <${Table} label="Jobs" noun="job" ticks=${!query.at && ticks} columns=${columns} items=${places} keyOf=${(place) => place} rowHeight=${32} size="medium"
      sort=${{ key: query.sort, descending: Boolean(query.desc) }}
      onSort=${({ key, descending }) => setQuery({ sort: key, desc: descending ? 1 : null })}
      empty=${html`<${Empty} title="No job matches" />`} />
  <//>`;
}
