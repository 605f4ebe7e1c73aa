// The page of one job: why it waits, its log, its resource usage against its request, and its attempts.

import { useInstant, usePast } from "../clock.js";
import { useJob } from "../feeds/experiment.js";
import { useAnswer } from "../feeds/feed.js";
import { useRankSeries } from "../feeds/series.js";
import { bytes, clockTime, duration, metric, number, percent, plain, request, sum } from "../format.js";
import { pathOf } from "../http.js";
import { LogView } from "../logs/view.js";
import { WorkActions } from "../parts/actions.js";
import { Attempts } from "../parts/attempts.js";
import { Chart, overTime, seriesColour } from "../parts/chart.js";
import { Curves } from "../parts/curves.js";
import { Efficiency } from "../parts/efficiency.js";
import { explain, failedRank } from "../parts/failure.js";
import { SelectFilter } from "../parts/fields.js";
import { Icon } from "../parts/icon.js";
import { Callout, Card, Empty, Facts, Heading, Pending, withCode } from "../parts/layout.js";
import { Outputs } from "../parts/outputs.js";
import { Provenance } from "../parts/provenance.js";
import { Retention } from "../parts/retention.js";
import { StacksCard } from "../parts/stacks.js";
import { ENDED, Meter, State, User } from "../parts/state.js";
import { some, toNode, Why } from "../parts/why.js";
import { link, refLink, route } from "../route.js";
import { owns } from "../session.js";
import { TerminalCard } from "../terminal/view.js";
import { html, useEffect, useState } from "../ui.js";

const PARTS_SHOWN = 8;
const WAITING = ["queued", "blocked"];

/** Of the last attempt, the job's own figures are shown, which are live. Of an earlier one, only what it recorded. */
function Summary({ experiment, job, attempt: last }) {
  const now = useInstant();
  const isEarlier = last !== job.attempts.at(-1);
  const nodes = [...new Set(last?.ranks.map(({ node }) => node))].map((name) => ({ name }));
  // `elapsed` excludes paused time, so add the time since it was received, rather than count from the start.
  const since = job.state === "running" ? Math.max(0, now - job.seenAt) / 1000 : 0;
  const elapsed = isEarlier || job.elapsed == null ? null : job.elapsed + since;
  const left = job.remaining > since && `, ${duration(Math.round(job.remaining - since))} left`;
  return html`<${Facts} items=${[
    ["User", html`<${User} name=${experiment.user} />`],
    ["Asked for", plain(request(job.resources))],
    nodes.length > 0 && ["On", some(nodes, toNode)],
    ["Started", last?.started_at && clockTime(last.started_at)],
    last?.staging != null && ["Staging", duration(last.staging)],
    elapsed != null && ["Elapsed", `${duration(elapsed)}${job.resources.time_limit ? ` of ${duration(job.resources.time_limit)}` : ""}`],
    !isEarlier && job.progress != null && !ENDED.includes(job.state) &&
      ["Progress", html`<span class="inline-meter"><${Meter} used=${job.progress} whole=${1} />${percent(job.progress)}${left}</span>`],
    job.idle_stop_at && ["Stops if still idle", clockTime(job.idle_stop_at)],
    job.priority !== 0 && ["Priority", job.priority],
    ["Exit code", isEarlier ? last.exit_code : job.exit_code],
    ...Object.entries(isEarlier ? {} : job.metrics).slice(0, 4).map(([name, value]) => [plain(name), metric(value)]),
  ]} />`;
}

/** The size of an attempt's outputs on one node, and whether the blob store has a copy. */
function held({ node, node_state, files, size, stored }) {
  const amount = files == null ? "Written" : files ? bytes(size) : "Nothing";
  const copy = { final: ", and in the blob store", periodic: ", with an earlier copy in the blob store" }[stored] ?? "";
  return html`<div>${amount} on ${toNode({ name: node })}${node_state !== "up" && ` (${node_state})`}${copy}</div>`;
}

function Details({ experiment, job, attempt }) {
  const [{ at }, { removed }] = [route.use().query, experiment];
  const asked = attempt?.started_at && !at && !removed && `${pathOf(job.id)}/locations`;
  const parts = useAnswer(asked, { attempt: attempt?.number }, attempt?.ended_at).data?.[0]?.parts;
  const pairs = (values) => Object.entries(values).map(([name, value]) => (value == null ? name : `${name}=${value}`)).join("\n");
  const code = (text) => text && html`<code>${plain(text)}</code>`;
  const word = (text) => (/^[\w@%+=:,./-]+$/.test(text) ? text : JSON.stringify(text));
  return html`<${Card} title="Details"><div class="details"><${Facts} items=${[
    ["Command", code(Array.isArray(job.command) ? job.command.map(word).join(" ") : job.command)],
    ["Parameters", code(pairs(job.params))],
    ["Environment", code(pairs(job.env))],
    ["Ports", code(pairs(job.ports))],
    ["Folder on its node", !removed && code(job.output_dir)],
    parts?.length > 0 && ["Stored", parts.slice(0, PARTS_SHOWN).map(held)],
    !at && !removed && ["Retention", html`<${Retention} experiment=${experiment} subject=${job.id} />`],
  ]} /></div><//>`;
}

function mean(readings) {
  const known = readings.filter((reading) => reading != null);
  return known.length ? sum(known) / known.length : null;
}

function Use({ job, attempt }) {
  const past = usePast();
  const ranks = [...(useRankSeries(job.id, attempt, past).data?.ranks ?? [])].sort(([a], [b]) => a - b);
  const { cpus, memory, gpus } = job.resources;
  const several = attempt.ranks.length > 1;
  const asked = (level) => (level ? [{ label: "asked", colour: "muted", dashed: true, level }] : []);
  const perRank = (value) => ranks.map(([rank, { points }]) => (
    { label: several ? `rank ${rank}` : "used", colour: seriesColour(rank), filled: !several, ...overTime(points, value) }));
  const points = ranks[0]?.[1].points ?? [];
  const devices = attempt.ranks[0].gpus;
  const perDevice = (field) => devices.map((index, at) => ({
    label: `GPU ${index}`, colour: seriesColour(at), filled: devices.length === 1,
    ...overTime(points, (point) => point.gpus.find((gpu) => gpu.index === index)?.[field]),
  }));
  // For a gang, draw one line for each rank: one for each GPU would be unreadable. The node pages have those.
  const perGpu = (field) => (several ? perRank((point) => mean(point.gpus.map((gpu) => gpu[field]))) : perDevice(field));
  const share = Math.min(1, gpus);
  const capacity = points.at(-1)?.gpus[0]?.memory_total_bytes;
  const averaged = several && devices.length > 1 ? ", mean of each rank" : "";
  return html`
    ${gpus > 0 && html`
      <${Chart} title=${`GPU load${averaged}`} format=${percent} max=${1} lines=${[...perGpu("utilization"), ...asked(share)]} />
      <${Chart} title=${`GPU memory${averaged}`} format=${bytes} lines=${[...perGpu("memory_bytes"), ...asked(capacity * share)]} />`}
    <${Chart} title="CPU cores" format=${number} lines=${[...perRank((point) => point.cpu_cores), ...asked(cpus)]} />
    <${Chart} title="Memory" format=${bytes} lines=${[...perRank((point) => point.memory_bytes), ...asked(memory)]} />`;
}

/** Why the job failed, or the attempt that is shown did; otherwise whatever the scheduler has to say about it. */
function Verdict({ job, attempt }) {
  const { parts, query } = route.use();
  const isEarlier = attempt !== job.attempts.at(-1);
  const isExplained = attempt?.ended_at && (isEarlier || (job.state === "failed" && job.reason === attempt.reason));
  const { cause, detail } = isExplained ? explain(attempt, job) : { cause: WAITING.includes(job.state) ? "" : plain(job.message) };
  const said = !isEarlier && isExplained && job.message !== attempt.message ? plain(job.message) : detail;
  if (!cause && !isEarlier) return null;
  return html`<section aria-label="How it ended"><${Callout} tone=${job.state === "failed" && !isEarlier ? "bad" : "info"} icon=${isEarlier ? "history" : job.state}>
    ${isEarlier && `This is attempt ${attempt.number}. `}<b>${withCode(cause)}</b> ${said !== cause && said && withCode(said)}
    ${isEarlier && html` <a href=${link(parts, { ...query, attempt: null, rank: null, line: null })}>Show the last attempt</a>`}
  <//></section>`;
}

function Output({ experiment, job, attempt }) {
  const { query } = route.use();
  if (experiment.removed) return html`<${Card} title="Output"><${Empty} title="Its logs and outputs were removed" /><//>`;
  if (!attempt) return html`<${Card} title="Output"><${Empty} title=${ENDED.includes(job.state) ? "It never started" : "It has not started yet"} /><//>`;
  const first = failedRank(attempt)?.rank ?? 0;
  const rank = attempt.ranks[Number(query.rank)]?.rank ?? first;
  const attempts = job.attempts.map((each) => [String(each.number), `Attempt ${each.number}`]).reverse();
  const tools = html`
    ${attempts.length > 1 && html`<${SelectFilter} name="attempt" label="Attempt" clears="line" options=${attempts} />`}
    ${attempt.ranks.length > 1 && html`<${SelectFilter} name="rank" label="Rank" initial=${String(first)} clears="line"
      options=${attempt.ranks.map((each) => [String(each.rank), `Rank ${each.rank} on ${each.node}`])} />`}`;
  return html`<section class="card flush" aria-label="Output">
    <${LogView} key=${`${attempt.number} ${rank}`} job=${job.id} attempt=${attempt.number} rank=${rank} at=${query.at}><h2>Output</h2>${tools}<//>
  </section>`;
}

/** The buttons that look inside a running job, and the cards that they have opened. Each click opens a fresh card. */
function useInside(data, query) {
  const [terminal, setTerminal] = useState(null);
  const [stacks, setStacks] = useState(null);
  const job = data?.job;
  if (!job || query.at || !owns(data.experiment)) return {};
  const rank = job.attempts.at(-1)?.ranks[Number(query.rank)]?.rank ?? 0;
  const opener = (type) => () => setTerminal({ id: job.id, key: performance.now(), type, rank });
  return {
    buttons: job.state === "running" && html`
      ${job.tty && html`<button onClick=${opener("attach")}><${Icon} name="link" />Attach</button>`}
      <button onClick=${opener("exec")}><${Icon} name="terminal" />Terminal</button>
      <button onClick=${() => setStacks({ id: job.id, key: performance.now() })}><${Icon} name="stacks" />Stacks</button>`,
    cards: html`
      ${terminal?.id === job.id && html`<${TerminalCard} ...${terminal} job=${job} onClose=${() => setTerminal(null)} />`}
      ${stacks?.id === job.id && html`<${StacksCard} key=${stacks.key} job=${job} onClose=${() => setStacks(null)} />`}`,
  };
}

export function JobPage({ experiment: id, name }) {
  const { query } = route.use();
  const { data, problem } = useJob(id, name, query.at);
  const inside = useInside(data, query);
  const isGrid = data && !data.job;
  useEffect(() => void (isGrid && location.replace(refLink(id, { group: name }))), [isGrid]);
  const trail = [["Experiments", link(["experiments"])], [data?.experiment.name ?? id, refLink(id)]];
  if (!data?.job) return html`<${Heading} title=${name} trail=${trail} /><${Pending} problem=${problem} />`;

  const { experiment, job } = data;
  const attempt = job.attempts.find((each) => each.number === Number(query.attempt)) ?? job.attempts.at(-1);
  const waits = WAITING.includes(job.state);
  return html`
    <${Heading} title=${job.name} trail=${trail} beside=${html`<${State} state=${job.state} pill />`}>
      ${inside.buttons}
      <${WorkActions} experiment=${experiment} job=${job} />
    <//>
    ${waits && html`<${Why} subject=${job.id} at=${query.at} state=${job.state} />`}
    <${Verdict} job=${job} attempt=${attempt} />
    ${attempt?.warnings.map((text) => html`<${Callout} key=${text}>${withCode(text)}<//>`)}
    ${inside.cards}
    <${Card} flush>
      <${Summary} experiment=${experiment} job=${job} attempt=${attempt} />
      ${attempt && html`<div class="charts"><${Use} key=${attempt.number} job=${job} attempt=${attempt} /></div>`}
    <//>
    <div class="split">
      <div class="stack">
        <${Output} experiment=${experiment} job=${job} attempt=${attempt} />
        ${attempt?.started_at && !query.at && !experiment.removed && html`<${Outputs} key=${attempt.number} job=${job} attempt=${attempt} />`}
        ${attempt && html`<${Attempts} job=${job} />`}
      </div>
      <div class="stack">
        ${attempt && html`<div class="card charts"><${Curves} key=${attempt.number} jobs=${[job]} attempt=${attempt.number} /></div>`}
        ${job.efficiency && attempt === job.attempts.at(-1) && html`<${Efficiency} efficiency=${job.efficiency} />`}
        <${Details} experiment=${experiment} job=${job} attempt=${attempt} />
        ${!query.at && html`<${Provenance} job=${job} attempt=${attempt} />`}
      </div>
    </div>`;
}
