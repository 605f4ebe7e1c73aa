// The table of a job's attempts, newest first, each with its tasks.

import { clockTime, duration, plain, plural } from "../format.js";
import { html } from "../ui.js";
import { Card } from "./layout.js";
import { State, StateIcon } from "./state.js";
import { outcomeOf } from "./timeline.js";
import { Table } from "./table.js";
import { some, toNode } from "./why.js";

function attemptRow(attempt, job) {
  const { number, exit_code: code, started_at: started, ended_at: ended, message, ranks } = attempt;
  const reason = attempt.declined ? "declined" : attempt.reason;
  const state = outcomeOf(attempt, job);
  const nodes = [...new Set(ranks.map(({ node }) => node))].map((name) => ({ name }));
  return {
    values: [number, null, ended ? `${reason} ${code ?? ""}`.trim() : state, nodes.map(({ name }) => name).join(" ")],
    what: html`<b>Attempt ${number}</b>`,
    result: html`<span title=${plain(message)}><${State} state=${state}>${!ended ? state : reason === "exit" ? `exit ${code}` : reason.replace("_", " ")}<//></span>`,
    where: html`<span>${some(nodes, toNode)}</span>`,
    started,
    staging: attempt.staging,
    elapsed: started && ended ? (Date.parse(ended) - Date.parse(started)) / 1000 : null,
  };
}

function taskRow({ name, rank, exit_code: code, started_at: started, ended_at: ended, elapsed }, attempt, job) {
  const isPaused = job.state === "paused";
  const state = code === 0 ? "succeeded" : code != null ? "failed" : ended || attempt.ended_at ? "cancelled" : isPaused ? "paused" : "running";
  const seat = attempt.ranks[rank];
  return {
    values: [attempt.number, name, code == null ? state : `exit ${code}`, seat.node],
    what: html`<span class="task">${plain(name)}${attempt.ranks.length > 1 && html`<span class="quiet">, rank ${rank}</span>`}</span>`,
    result: html`<${StateIcon} state=${state} /><span class="quiet">${code == null ? state : `exit ${code}`}</span>`,
    where: html`<span class="quiet">${seat.node}${seat.gpus.length > 0 && `, GPU ${seat.gpus.join(", ")}`}</span>`,
    started,
    elapsed,
  };
}

const COLUMNS = [
  ...["Attempt", "Task", "Result", "Where"].map((label, at) => ({ label, value: ({ values }) => values[at] })),
  { label: "Attempt and task", px: 130, grow: 1, cell: ({ what }) => what },
  { label: "Result", px: 120, grow: 1, cell: ({ result }) => result },
  { label: "Where", px: 130, grow: 2, wide: true, cell: ({ where }) => where },
  { label: "Started", px: 130, right: true, wide: true, cell: ({ started }) => clockTime(started), value: ({ started }) => started },
  { label: "Staging", px: 70, right: true, wide: true, cell: ({ staging }) => (staging == null ? "" : duration(staging)), header: "Staging seconds", value: ({ staging }) => staging },
  { label: "Took", px: 80, right: true, cell: ({ elapsed }) => duration(elapsed), header: "Seconds", value: ({ elapsed }) => elapsed },
];

export function Attempts({ job }) {
  const rows = job.attempts.toReversed().flatMap((attempt) => [attemptRow(attempt, job), ...attempt.tasks.map((task) => taskRow(task, attempt, job))]);
  return html`<${Card} title="Attempts" flush><${Table} label="Attempts" count=${plural(job.attempts.length, "attempt")} columns=${COLUMNS} items=${rows} rowHeight=${32} size="short" /><//>`;
}
