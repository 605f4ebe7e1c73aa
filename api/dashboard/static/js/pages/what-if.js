// The what-if page: the cluster's history replayed with other hardware or policy, beside what really happened.

import { useSimulation } from "../feeds/simulation.js";
import { dateTime, duration, number, percent, plain, plural, tenths } from "../format.js";
import { Chart } from "../parts/chart.js";
import { ANY_AGE, Select } from "../parts/fields.js";
import { Callout, Card, Empty, FIRST_JOB, Heading, Stat } from "../parts/layout.js";
import { Meter, User } from "../parts/state.js";
import { Table } from "../parts/virtual.js";
import { route, setQuery } from "../route.js";
import { html, useState } from "../ui.js";

const FIELDS = [
  ["add_nodes", "Add nodes", "2x8:A100"],
  ["remove_nodes", "Remove nodes", "gpu-03"],
  ["policy", "Change policy", "project:vision:weight=2"],
];

/** The figures that are compared. Lower is better, except for those marked "neutral". */
const FIGURES = [
  ["Median wait", ({ waits }) => waits.median, duration],
  ["95th percentile wait", ({ waits }) => waits.p95, duration],
  ["Missed deadlines", (run) => (run.deadlines ? run.missed_deadlines : null), number],
  ["Never started", (run) => run.never_started, number],
  ["GPUs allocated", ({ utilisation }) => utilisation.gpus, percent, "neutral"],
  ["CPUs allocated", ({ utilisation }) => utilisation.cpus, percent, "neutral"],
];

function Change({ before, after, format, neutral }) {
  if (before == null || after == null) return null;
  // A simulation has no network, so its waits differ from the real ones by a fraction of a second.
  const same = format(before) === format(after) || (format === duration && Math.abs(after - before) < 1);
  if (same) return html`<span class="quiet">no change</span>`;
  const tone = neutral ? null : after < before ? "succeeded" : "failed";
  return html`<span data-state=${tone} class="change">${after < before ? "↓" : "↑"} ${format(Math.abs(after - before))}</span>`;
}

function Comparison({ since, seconds, changes, actual, simulated }) {
  const start = Date.parse(since) / 1000;
  const line = ({ series }, field) => ({ xs: series.map(({ time }) => start + time), ys: series.map((point) => point[field]), stepped: true });
  const both = (field) => [
    { label: "as it was", colour: "muted", dashed: true, ...line(actual, field) },
    { label: "what if", colour: "accent", filled: true, ...line(simulated, field) },
  ];
  const wait = (run, user, key) => (Object.hasOwn(run.users, user) ? run.users[user][key] : null);
  const waits = (label, key, wide) => [
    { label: `${label}, as it was`, px: 130, grow: 1, right: true, wide: true, cell: (user) => duration(wait(actual, user, key)) },
    { label: `${label}, what if`, px: 120, grow: 1, right: true, wide, cell: (user) => html`<b>${duration(wait(simulated, user, key))}</b>` },
    { label: "Change", px: 100, grow: 1, right: true, wide, cell: (user) => html`<${Change} before=${wait(actual, user, key)} after=${wait(simulated, user, key)} format=${duration} />` },
  ];
  const columns = [
    { label: "User", px: 110, grow: 1, cell: (user) => html`<${User} name=${user} />` },
    { label: "Jobs", px: 70, right: true, wide: true, cell: (user) => number(wait(simulated, user, "jobs")) },
    ...waits("Median", "median", false),
    ...waits("p95", "p95", true),
  ];
  if (!actual.jobs) return html`<${Card}><${Empty} title="Nothing ran in this period" command=${FIRST_JOB} /><//>`;
  return html`
    <div class="stats card">
      ${FIGURES.filter(([, of]) => of(simulated) != null).map(([label, of, format, neutral]) => html`
        <${Stat} label=${label} value=${format(of(simulated))}>
          <div><${Change} before=${of(actual)} after=${of(simulated)} format=${format} neutral=${neutral} /> <span class="quiet">(was ${format(of(actual))})</span></div>
        <//>`)}
    </div>
    <${Card} title=${plain(changes.join("; ") || "Nothing changed")} flush
      hint=${`${plural(actual.jobs, "job")} in the ${duration(seconds)} from ${dateTime(since)}`}>
      <div class="charts halves">
        <${Chart} title="Jobs queued" format=${tenths} lines=${both("queued")} />
        <${Chart} title="Jobs running" format=${tenths} lines=${both("running")} />
        ${(actual.utilisation.gpus ?? simulated.utilisation.gpus) != null && html`<${Chart} title="GPUs allocated" format=${tenths} lines=${both("gpus_used")} />`}
        <${Chart} title="CPUs allocated" format=${tenths} lines=${both("cpus_used")} />
      </div>
    <//>
    <${Card} title="Waits by user" flush>
      <${Table} label="Waits by user" columns=${columns} items=${Object.keys({ ...actual.users, ...simulated.users }).sort()} size="medium" />
    <//>`;
}

export function WhatIfPage() {
  const { query } = route.use();
  const [typed, setTyped] = useState(Object.fromEntries(FIELDS.map(([name]) => [name, query[name] ?? ""])));
  const [question, setQuestion] = useState(null);
  const { data, problem } = useSimulation(question);
  const running = data && !data.result;

  function onSubmit(event) {
    event.preventDefault();
    const lists = FIELDS.map(([name]) => [name, typed[name].split(",").map((item) => item.trim()).filter(Boolean)]);
    setQuery(typed);
    setQuestion(running ? null : { ...Object.fromEntries(lists), since: query.since });
  }

  return html`
    <${Heading} title="What if" />
    <form class="card question" onSubmit=${onSubmit}>
      <div class="field">Replay<${Select} label="Replay" options=${ANY_AGE} value=${query.since ?? ""} onChange=${(since) => setQuery({ since })} /></div>
      ${FIELDS.map(([name, label, example]) => html`<label class="field grow">${label}
        <input placeholder=${`such as ${example}`} maxlength="1000" spellcheck=${false} value=${typed[name]}
          onInput=${({ target }) => setTyped((before) => ({ ...before, [name]: target.value }))} />
      </label>`)}
      <button class=${running ? null : "primary"}>${running ? "Stop" : "Simulate"}</button>
    </form>
    ${problem ? html`<div role="alert"><${Callout} tone="bad">${plain(problem.message)}<//></div>`
      : running ? html`<div class="empty" role="status"><span class="inline-meter"><${Meter} used=${data.progress} whole=${1} />${percent(data.progress)}</span></div>`
      : data ? html`<${Comparison} ...${data.result} />`
      : html`<${Empty} title="What would last week have been like with 16 more GPUs?">
          Rota runs the jobs that were really submitted through its scheduler again, with your changes, and charts both runs.<br />
          The cluster is not touched. Put commas between several changes.
        <//>`}`;
}
