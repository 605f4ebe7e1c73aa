// Hours allocated against hours really used, by user and by project.

import { listenToQueue } from "../feeds/cluster.js";
import { throttled, useAnswer, useFeed } from "../feeds/feed.js";
import { measured, number, percent, sum } from "../format.js";
import { ANY_AGE, pick, SelectFilter, TextFilter } from "../parts/fields.js";
import { Card, Empty, FIRST_JOB, Heading, Pending, Stat } from "../parts/layout.js";
import { Meter, MeterKey, State, User } from "../parts/state.js";
import { Table } from "../parts/virtual.js";
import { link, route } from "../route.js";
import { html } from "../ui.js";

const REFRESH_GAP_MS = 15_000;
const PERIODS = [["all", "All time"], ...ANY_AGE.slice(1)];
const KINDS = ["GPU", "CPU"].map((label) => [label, ...["", "_used", "_measured"].map((end) => `${label.toLowerCase()}_hours${end}`)]);

/** Used hours as a share of the allocated hours of ended ranks, since usage is known only once a rank ends. */
const share = (used, held) => percent(used == null || !held ? null : used / held);

/**
 * A value that changes, at most every `REFRESH_GAP_MS`, when the cluster does. It is undefined until the socket is
 * open, so that no change is missed between fetching and listening.
 */
function useActivity() {
  return useFeed((feed) => {
    const note = throttled(() => feed.publish(Date.now()), REFRESH_GAP_MS, feed.signal);
    return listenToQueue(({ type }) => (type === "change" ? note() : feed.publish(Date.now())));
  }, []).data;
}

function Breakdown({ by, title, rows }) {
  const name = (row) => html`<a href=${link(["experiments"], { [by]: row[by] })}>${by === "user" ? html`<${User} name=${row.user} />` : row.project}</a>`;
  const kind = ([label, held, used, known], wide) => {
    const whole = Math.max(...rows.map((row) => row[held]));
    return whole ? [
      { label: `${label} hours`, px: 92, right: true, wide, cell: (row) => number(row[held]) },
      { label: "", px: 60, grow: 2, wide, cell: (row) => html`<${Meter} held=${row[held]} used=${row[used]} whole=${whole} />` },
      { label: "Used", px: 64, right: true, wide: true, cell: (row) => number(row[used]) },
      { label: "Share", px: 64, right: true, wide, cell: (row) => html`<span class="quiet">${share(row[used], row[known])}</span>` },
    ] : [];
  };
  const gpus = kind(KINDS[0], false);
  const columns = [
    { label: title, px: 110, grow: 1, cell: name },
    ...gpus,
    ...kind(KINDS[1], gpus.length > 0),
    { label: "Attempts", px: 100, right: true, wide: true, cell: ({ attempts }) => number(attempts) },
    { label: "Idle GPUs now", px: 120, right: true, wide: true, cell: ({ idle_gpus: idle }) => idle.length > 0 && html`<${State} state="unreachable">${idle.length}<//>` },
  ];
  const items = rows.toSorted((a, b) => b.gpu_hours - a.gpu_hours || b.cpu_hours - a.cpu_hours);
  return html`<${Card} title=${`By ${by}`} tools=${html`<${MeterKey} />`} flush>
    <${Table} label=${`Usage by ${by}`} columns=${columns} items=${items} size="medium" />
  <//>`;
}

function Totals({ rows }) {
  return html`<div class="stats card">
    ${KINDS.map(([label, heldKey, usedKey, knownKey]) => {
      const [held, used] = [sum(rows, (row) => row[heldKey]), measured(rows.map((row) => row[usedKey]))];
      const known = measured(rows.map((row) => row[knownKey]));
      return html`<${Stat} label=${`${label} hours allocated`} value=${number(held)}>
        <${Meter} held=${held} used=${used} whole=${held} />
        <div class="quiet">${used == null ? "No readings" : `${number(used)} really used: ${share(used, known)} of the ${number(known)} measured`}</div>
      <//>`;
    })}
    <${Stat} label="Attempts" value=${number(sum(rows, ({ attempts }) => attempts))} />
  </div>`;
}

export function UsagePage() {
  const { query } = route.use();
  const since = query.since ?? "7d";
  const filters = { ...pick(query, ["user", "project", "node"]), since: since === "all" ? null : since };
  const version = useActivity();
  const path = version && "usage";
  const [users, projects] = [useAnswer(path, { ...filters, by: "user" }, version), useAnswer(path, { ...filters, by: "project" }, version)];
  return html`
    <${Heading} title="Usage">
      <${TextFilter} name="user" label="User" />
      <${TextFilter} name="project" label="Project" />
      <${TextFilter} name="node" label="Node" />
      <${SelectFilter} name="since" label="Period" options=${PERIODS} initial="7d" />
    <//>
    ${!users.data || !projects.data ? html`<${Pending} problem=${users.problem ?? projects.problem} />`
      : !users.data.length ? html`<${Card}><${Empty} title="Nothing ran in this period" command=${FIRST_JOB} /><//>`
      : html`
        <${Totals} rows=${users.data} />
        <${Breakdown} by="user" title="User" rows=${users.data} />
        <${Breakdown} by="project" title="Project" rows=${projects.data} />
        <p class="quiet">What a job used is counted when it ends. A share is of the hours whose use was measured.</p>`}`;
}
