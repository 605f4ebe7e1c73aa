// Hours allocated against hours really used, by user and by project, in any period.

import { listenToQueue } from "../feeds/cluster.js";
import { throttled, useAnswer, useFeed } from "../feeds/feed.js";
import { measured, number, percent, plain, sum } from "../format.js";
import { SelectFilter } from "../parts/fields.js";
import { countIdle } from "../parts/gpu.js";
import { Card, Empty, FIRST_JOB, Heading, Name, Pending, Stat } from "../parts/layout.js";
import { describeNames, NameFilters, useNames } from "../parts/names.js";
import { PeriodFilter, rangeOf } from "../parts/period.js";
import { Meter, MeterKey, State, User } from "../parts/state.js";
import { Table } from "../parts/table.js";
import { link, nodeLink, refLink, route } from "../route.js";
import { isLimited } from "../session.js";
import { html } from "../ui.js";

const REFRESH_GAP_MS = 5000;
const HOLDING = ["starting", "running", "paused", "stopping"];
const KINDS = ["GPU", "CPU"].map((label) => [label, ...["", "_used", "_measured"].map((end) => `${label.toLowerCase()}_hours${end}`)]);
const TITLES = { user: "User", project: "Project", day: "Day", week: "Week of", month: "Month", job: "Job", node: "Node", gpu_model: "GPU model" };
const PERIODS = ["day", "week", "month"];
const wordsOf = (by) => by.replace("gpu_", "GPU ");
const SPLITS = [["", "No other split"], ...Object.keys(TITLES).slice(2).map((by) => [by, `Also by ${wordsOf(by)}`])];

const hours = (count) => (count > 0 && count < 0.005 ? "<0.01" : number(count));

/** Used hours as a share of the allocated hours of ended ranks, since usage is known only once a rank ends. */
const share = (used, held) => (used == null || !held ? null : used / held);

/**
 * A value that changes, at most every `REFRESH_GAP_MS`, when the cluster does and for as long as jobs hold resources. It
 * is undefined until the socket is open, so that no change is missed between fetching and listening.
 */
function useActivity() {
  return useFeed((feed) => {
    let isHolding = false;
    const note = throttled(() => feed.publish(Date.now()), REFRESH_GAP_MS, feed.signal);
    const timer = setInterval(() => isHolding && !document.hidden && note(), REFRESH_GAP_MS);
    const stop = listenToQueue((message) => {
      isHolding = HOLDING.some((state) => (message.cluster ?? message).counts[state]);
      note();
    });
    return () => (clearInterval(timer), stop());
  }, []).data;
}

function nameOf(by, key) {
  if (key == null) return html`<span class="quiet">no ${by === "gpu_model" ? "GPU" : by}</span>`;
  if (by === "user") return html`<a href=${link(["experiments"], { user: key })}><${User} name=${key} /></a>`;
  const href = { project: link(["experiments"], { project: key }), job: refLink(key), node: nodeLink(key) }[by];
  return html`<${Name} text=${key} href=${href} />`;
}

function Breakdown({ by, rows }) {
  const keyOf = (row) => row[PERIODS.includes(by) ? "period" : by];
  const kind = ([label, held, used, known], wide) => {
    const whole = rows.reduce((most, row) => Math.max(most, row[held]), 0);
    return whole ? [
      { label: `${label} hours`, px: 92, right: true, wide, cell: (row) => hours(row[held]), value: (row) => row[held] },
      { label: "", px: 60, grow: 2, wide, cell: (row) => html`<${Meter} held=${row[held]} used=${row[used]} whole=${whole} />` },
      { label: "Used", header: `${label} hours used`, px: 64, right: true, wide: true, cell: (row) => hours(row[used]), value: (row) => row[used] },
      {
        label: "Share", header: `${label} share used`, px: 64, right: true, wide,
        cell: (row) => html`<span class="quiet">${percent(share(row[used], row[known]))}</span>`, value: (row) => share(row[used], row[known]),
      },
    ] : [];
  };
  const gpus = kind(KINDS[0], false);
  const columns = [
    { label: TITLES[by], px: 110, grow: 1, cell: (row) => nameOf(by, keyOf(row)), value: keyOf },
    ...gpus,
    ...kind(KINDS[1], gpus.length > 0),
    rows.some(({ cost }) => cost != null) && { label: "Cost", px: 84, right: true, wide: true, cell: ({ cost }) => number(cost), value: ({ cost }) => cost },
    { label: "Attempts", px: 84, right: true, wide: true, cell: ({ attempts }) => number(attempts), value: ({ attempts }) => attempts },
    !PERIODS.includes(by) && {
      label: "Idle GPUs now", px: 110, right: true, wide: true,
      cell: ({ idle_gpus: idle }) => idle.length > 0 && html`<${State} state="unreachable">${countIdle(idle)}<//>`, value: ({ idle_gpus: idle }) => countIdle(idle),
    },
  ];
  return html`<${Card} title=${`By ${wordsOf(by)}`} tools=${html`<${MeterKey} />`} flush>
    <${Table} label=${`Usage by ${wordsOf(by)}`} noun=${wordsOf(by)} columns=${columns} items=${rows} size="medium" />
  <//>`;
}

function Totals({ rows }) {
  const cost = measured(rows.map((row) => row.cost));
  return html`<div class="stats card">
    ${KINDS.map(([label, heldKey, usedKey, knownKey]) => {
      const [held, used] = [sum(rows, (row) => row[heldKey]), measured(rows.map((row) => row[usedKey]))];
      const known = measured(rows.map((row) => row[knownKey]));
      return html`<${Stat} label=${`${label} hours allocated`} value=${hours(held)}>
        <${Meter} held=${held} used=${used} whole=${held} />
        <div class="quiet">${used == null ? "No readings" : `${hours(used)} really used: ${percent(share(used, known))} of the ${hours(known)} measured`}</div>
      <//>`;
    })}
    ${cost != null && html`<${Stat} label="Cost" value=${number(cost)} />`}
    <${Stat} label="Attempts" value=${number(sum(rows, ({ attempts }) => attempts))} />
  </div>`;
}

function Report({ names }) {
  const { query } = route.use();
  const split = SPLITS.some(([by]) => by === query.split) && query.split;
  const filters = { ...names, ...rangeOf(query), timezone: Intl.DateTimeFormat().resolvedOptions().timeZone };
  const version = useActivity();
  const [users, projects, other] = ["user", "project", split].map((by) => useAnswer(version && by && "usage", { ...filters, by }, version));
  if (!users.data || !projects.data) return html`<${Pending} problem=${users.problem ?? projects.problem} />`;
  if (!users.data.length) {
    const isFiltered = filters.since || filters.until || Object.keys(names).length;
    return html`<${Card}><${Empty} title=${`Nothing ran ${isFiltered ? "in this period" : "yet"}${plain(describeNames(names))}`} command=${!isFiltered && FIRST_JOB} /><//>`;
  }
  return html`
    <${Totals} rows=${users.data} />
    ${split && (other.data && !other.outdated ? html`<${Breakdown} by=${split} rows=${other.data} />` : html`<${Pending} problem=${other.problem} />`)}
    <${Breakdown} by="user" rows=${users.data} />
    <${Breakdown} by="project" rows=${projects.data} />
    <p class="quiet">
      Counted: ${isLimited() ? "your projects" : "all projects"}${plain(describeNames(names))}. Allocated hours grow as jobs run.
      What a job used is counted when it ends, and a share is of the hours whose use was measured.
    </p>`;
}

export function UsagePage() {
  const { names, notice } = useNames();
  return html`
    <${Heading} title="Usage" />
    <div class="card toolbar">
      <${PeriodFilter} />
      <${SelectFilter} name="split" label="Split" options=${SPLITS} />
      <${NameFilters} />
    </div>
    ${notice ?? html`<${Report} names=${names} />`}`;
}
