// The what-if page: the cluster's history replayed with other hardware or policy, beside what really happened.

import { useSimulation } from "../feeds/simulation.js";
import { dateTime, duration, number, percent, plain, plural, tenths } from "../format.js";
import { Chart } from "../parts/chart.js";
import { ANY_AGE, Select } from "../parts/fields.js";
import { Callout, Card, Empty, Heading, Stat, withCode } from "../parts/layout.js";
import { Meter, User } from "../parts/state.js";
import { Table } from "../parts/table.js";
import { route, setQuery } from "../route.js";
import { isLimited } from "../session.js";
import { html, useEffect, useMemo, useState } from "../ui.js";

const FIELDS = [
  ["add_nodes", "Add nodes", "2x8:A100"],
  ["remove_nodes", "Remove nodes", "gpu-03"],
  ["policy", "Change policy", "project:vision:weight=2"],
];

/** The figures that are compared. Lower is better, except for those marked "neutral". */
const FIGURES = [
  ["Never started", (run) => run.never_started, number],
  ["Missed deadlines", (run) => (run.deadlines ? run.missed_deadlines : null), number],
  ["Median wait", ({ waits }) => waits.median, duration],
  ["95th percentile wait", ({ waits }) => waits.p95, duration],
  ["GPUs allocated", ({ utilisation }) => utilisation.gpus, percent, "neutral"],
  ["CPUs allocated", ({ utilisation }) => utilisation.cpus, percent, "neutral"],
];

function Change({ before, after, format, neutral, isPartial }) {
  if (isPartial) return html`<span class="quiet">not comparable</span>`;
  if (before == null || after == null) return null;
  // A simulation has no network, so its waits differ from the real ones by a fraction of a second.
  const same = format(before) === format(after) || (format === duration && Math.abs(after - before) < 1);
  if (same) return html`<span class="quiet">no change</span>`;
  const tone = neutral ? null : after < before ? "succeeded" : "failed";
  return html`<span data-state=${tone} class="change">${after < before ? "↓" : "↑"} ${format(Math.abs(after - before))}</span>`;
}

/** What a replay cannot know, as far as it bears on this one. */
function assumptions({ actual, simulated }, question) {
  return [
    simulated.never_started > 0 && "A job that never starts has no wait, so the waits are of the others only. Work that is unfinished is cut off at the present.",
    simulated.never_started < actual.never_started && "A job that never really ran is given its group's mean run time, or its estimate, or else never ends.",
    question.add_nodes.length + question.remove_nodes.length > 0 && "A job takes as long as it really did, on any node and any GPU model.",
    simulated.preemptions > 0 && "A preempted job starts over.",
    "People submit at the same times however long they wait, and the scheduler is never down.",
  ].filter(Boolean);
}

function Comparison({ question, since, seconds, changes, actual, simulated }) {
  const lost = simulated.never_started - actual.never_started;
  // Waits are of the jobs that started. If fewer did, a shorter wait is no gain.
  const hasFewer = (user) => started(simulated, user) < started(actual, user);
  const started = (run, user) => wait(run, user, "jobs") ?? 0;
  const start = Date.parse(since) / 1000;
  const line = ({ series }, field) => ({ xs: series.map(({ time }) => start + time), ys: series.map((point) => point[field]), stepped: true });
  const both = (field) => [
    { label: "as it was", colour: "muted", dashed: true, ...line(actual, field) },
    { label: "what if", colour: "accent", filled: true, ...line(simulated, field) },
  ];
  const wait = (run, user, key) => (Object.hasOwn(run.users, user) ? run.users[user][key] : null);
  const waits = (label, key, wide) => [
    { label: `${label}, as it was`, px: 130, grow: 1, right: true, wide: true, cell: (user) => duration(wait(actual, user, key)), header: `${label} seconds, as it was`, value: (user) => wait(actual, user, key) },
    { label: `${label}, what if`, px: 120, grow: 1, right: true, wide, cell: (user) => html`<b>${duration(wait(simulated, user, key))}</b>`, header: `${label} seconds, what if`, value: (user) => wait(simulated, user, key) },
    { label: "Change", px: 100, grow: 1, right: true, wide, cell: (user) => html`<${Change} before=${wait(actual, user, key)} after=${wait(simulated, user, key)} format=${duration} isPartial=${hasFewer(user)} />` },
  ];
  const columns = [
    { label: "User", px: 110, grow: 1, cell: (user) => html`<${User} name=${user} />`, value: (user) => user },
    { label: "Started, as it was", px: 130, right: true, wide: true, cell: (user) => number(started(actual, user)), value: (user) => started(actual, user) },
    { label: "Started, what if", px: 116, right: true, wide: true, cell: (user) => html`<b>${number(started(simulated, user))}</b>`, value: (user) => started(simulated, user) },
    ...waits("Median", "median", false),
    ...waits("p95", "p95", true),
  ];
  if (!actual.jobs) return html`<${Card}><${Empty} title="Nothing ran in this period" /><//>`;
  return html`
    ${lost > 0 && html`<div role="alert"><${Callout} tone="bad">
      <b>${number(lost)} of ${plural(simulated.jobs, "job")} would never start</b>
      ${actual.never_started > 0 ? `, besides the ${number(actual.never_started)} that have not really started either` : ""}. The waits below leave them out, and cannot be compared with the real ones.
    <//></div>`}
    <div class="stats card">
      ${FIGURES.filter(([, of]) => of(simulated) != null).map(([label, of, format, neutral]) => html`
        <${Stat} label=${label} value=${format(of(simulated))}>
          <div><${Change} before=${of(actual)} after=${of(simulated)} format=${format} neutral=${neutral} isPartial=${lost > 0 && format === duration} /> <span class="quiet">(was ${format(of(actual))})</span></div>
        <//>`)}
    </div>
    <${Card} title="Assumptions"><ul class="assumptions">${assumptions({ actual, simulated }, question).map((text) => html`<li>${text}</li>`)}</ul><//>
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
      <${Table} label="Waits by user" noun="user" columns=${columns} items=${Object.keys({ ...actual.users, ...simulated.users }).sort()} size="medium" />
    <//>`;
}

/** The simulation that the URL names, or null. `run` stands for one with nothing changed. */
function questionOf(query) {
  if (!query.run && !FIELDS.some(([name]) => query[name])) return null;
  const lists = FIELDS.map(([name]) => [name, (query[name] ?? "").split(",").map((item) => item.trim()).filter(Boolean)]);
  return { ...Object.fromEntries(lists), since: query.since };
}

export function WhatIfPage() {
  if (!isLimited()) return html`<${Simulator} />`;
  return html`<${Heading} title="What if" /><${Card}><${Empty} title="You cannot run simulations">
    A simulation replays the jobs of every project, and you see only some. Ask an admin to run it.
  <//><//>`;
}

function Simulator() {
  const { query } = route.use();
  const given = () => Object.fromEntries([...FIELDS.map(([name]) => name), "since"].map((name) => [name, query[name] ?? ""]));
  const asked = JSON.stringify(questionOf(query));
  const [typed, setTyped] = useState(given);
  const [{ runs, stopped }, setRuns] = useState({ runs: 0 });
  const question = useMemo(() => (stopped === asked ? null : JSON.parse(asked)), [asked, runs, stopped]);
  const { data, problem, outdated } = useSimulation(question);
  const running = question && !problem && (outdated || !data?.result);
  useEffect(() => setTyped(given()), [asked]);

  function onSubmit(event) {
    event.preventDefault();
    const next = { ...typed, run: FIELDS.some(([name]) => typed[name]) ? null : 1 };
    if (running && JSON.stringify(questionOf({ ...next, since: typed.since || undefined })) === asked) return;
    setQuery(next);
    setRuns({ runs: runs + 1 });
  }

  return html`
    <${Heading} title="What if" />
    <form class="card question" onSubmit=${onSubmit}>
      <div class="field">Replay<${Select} label="Replay" options=${ANY_AGE} value=${typed.since} onChange=${(since) => setTyped({ ...typed, since })} /></div>
      ${FIELDS.map(([name, label, example]) => html`<label class="field grow">${label}
        <input placeholder=${`such as ${example}`} maxlength="1000" spellcheck=${false} value=${typed[name]}
          onInput=${({ target }) => setTyped((before) => ({ ...before, [name]: target.value }))} />
      </label>`)}
      <button class="primary">Simulate</button>
    </form>
    ${problem ? html`<div role="alert"><${Callout} tone="bad">${withCode(problem.message)}<//></div>`
      : running ? html`<div class="empty" role="status">
          <span class="inline-meter"><${Meter} used=${data?.progress} whole=${1} />${percent(data?.progress ?? 0)}</span>
          <button onClick=${() => setRuns({ runs, stopped: asked })}>Stop</button>
        </div>`
      : question ? html`<${Comparison} question=${question} ...${data.result} />`
      : html`<${Empty} title="What would last week have been like with 16 more GPUs?">
          Rota runs the jobs that were really submitted through its scheduler again, with your changes, and charts both runs.<br />
          The cluster is not touched. Put commas between several changes.
        <//>`}`;
}
