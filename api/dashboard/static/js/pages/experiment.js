// The page of one experiment: its dependency graph, and tabs for its jobs, timeline, files and events.

import { useInstant, usePast } from "../clock.js";
import { stateOf } from "../feeds/cluster.js";
import { useExperiment } from "../feeds/experiment.js";
import { useAnswer } from "../feeds/feed.js";
import { iso } from "../feeds/series.js";
import { bytes, clockTime, number, plain, plural, sum } from "../format.js";
import { getText, pathOf } from "../http.js";
import { WorkActions } from "../parts/actions.js";
import { EventTable, MAIN_TYPES } from "../parts/events.js";
import { Graph } from "../parts/graph.js";
import { Callout, Card, chosenTab, Empty, Facts, Heading, Name, Pending, Tabs, TextLines } from "../parts/layout.js";
import { Results } from "../parts/results.js";
import { Retention } from "../parts/retention.js";
import { Searches } from "../parts/search.js";
import { Counts, Outlook, State, total, User } from "../parts/state.js";
import { Table } from "../parts/table.js";
import { Timeline } from "../parts/timeline.js";
import { Why } from "../parts/why.js";
import { link, route, scheduleLink } from "../route.js";
import { owns } from "../session.js";
import { html } from "../ui.js";

const TABS = [["jobs", "Jobs"], ["timeline", "Timeline"], ["files", "Files"], ["events", "Events"]];
const MAX_FILES = 10_000;

function Summary({ experiment }) {
  const { user, project, submitted_at: submitted, ended_at: ended, deadline_at: deadline, forecast, counts } = experiment;
  return html`<${Facts} items=${[
    ["User", html`<${User} name=${user} />`],
    ["Project", project],
    experiment.schedule && ["Schedule", html`<a href=${scheduleLink(user, experiment.schedule)}>${experiment.schedule}</a>, due ${clockTime(experiment.scheduled_at)}`],
    ["Submitted", clockTime(submitted)],
    ended ? ["Ended", clockTime(ended)] : ["Expected to end", stateOf(experiment) === "paused" ? null : forecast.finish_at && clockTime(forecast.finish_at)],
    ["Deadline", deadline && clockTime(deadline)],
    !ended && ["Nodes to meet it", forecast.nodes_needed],
    [ended ? "Time" : "Forecast", html`<${Outlook} experiment=${experiment} now=${useInstant()} />`],
    [plural(total(counts), "job"), html`<${Counts} counts=${counts} />`],
    !route.get().query.at && !experiment.removed && ["Outputs", html`<${Retention} experiment=${experiment} subject=${experiment.id} />`],
  ]} />`;
}

function Source({ experiment }) {
  const { data, problem } = useAnswer(owns(experiment) ? `${pathOf(experiment.id)}/source` : null, {}, null, getText);
  if (!owns(experiment)) return html`<${Empty} title="Only its owner and admins see it">It may hold values of <code>env</code>.<//>`;
  if (problem?.status === 404) return html`<${Empty} title="It was not submitted as a file">Each job's page has its command.<//>`;
  return data === undefined ? html`<${Pending} problem=${problem} />` : html`<${TextLines} label="Its lines" text=${data} />`;
}

function Files({ experiment }) {
  const { data: files, problem } = useAnswer(`${pathOf(experiment.id)}/code`, { limit: MAX_FILES });
  const columns = [
    { label: "Path", px: 160, grow: 1, cell: ({ path }) => html`<${Name} text=${path} code />`, value: ({ path }) => path },
    { label: "Size", header: "Bytes", px: 80, right: true, cell: ({ size }) => bytes(size), value: ({ size }) => size },
  ];
  const empty = html`<${Empty} title="No code was shipped">With <code>code: .</code> in the file, its folder goes to each node.<//>`;
  return html`<div class="split">
    <${Card} title="Submitted file" flush><${Source} experiment=${experiment} /><//>
    <${Card} title="Shipped code" hint=${files?.length > 0 && `${files.length === MAX_FILES ? "The first " : ""}${plural(files.length, "file")}, ${bytes(sum(files, ({ size }) => size))}`} flush>
      ${files ? html`<${Table} label="Files" noun="file" columns=${columns} items=${files} rowHeight=${28} size="medium" empty=${empty} />` : html`<${Pending} problem=${problem} />`}
    <//>
  </div>`;
}

function View({ tab, experiment }) {
  const past = usePast();
  if (tab === "search") return html`<${Searches} experiment=${experiment} />`;
  if (tab === "jobs") return html`<${Results} experiment=${experiment} />`;
  if (tab === "files") return html`<${Files} experiment=${experiment} />`;
  if (tab === "events") return html`<${Card} flush><${EventTable} size="medium" filters=${{ ref: experiment.id, type: MAIN_TYPES, until: past && iso(past) }} /><//>`;
  const jobs = [...experiment.jobs.detailed.values()];
  const hint = jobs.length < total(experiment.counts) && `Of ${number(jobs.length)} jobs: the first, and those that have changed since`;
  return html`<${Card} title="Attempts by node" hint=${hint} flush><${Timeline} jobs=${jobs} /><//>`;
}

export function ExperimentPage({ id }) {
  const { query } = route.use();
  const { data: experiment, problem } = useExperiment(id, query.at);
  const trail = [["Experiments", link(["experiments"])]];
  if (!experiment) return html`<${Heading} title=${id} trail=${trail} /><${Pending} problem=${problem} />`;
  const { name, held, removed, counts } = experiment;
  const stalled = !held && counts.queued > 0 && !counts.running && !counts.starting;
  const tabs = experiment.groups.some(({ objective }) => objective) ? [["search", "Search"], ...TABS] : TABS;
  return html`
    <${Heading} title=${name} trail=${trail} beside=${html`<span class="quiet id">${experiment.id}</span><${State} state=${stateOf(experiment)} pill />`}>
      <${WorkActions} experiment=${experiment} />
    <//>
    ${held && html`<${Callout}><b>It is held.</b> ${plain(held)}<//>`}
    ${removed && html`<${Callout} tone="info">Its logs and outputs were removed.<//>`}
    ${stalled && html`<${Why} subject=${experiment.id} at=${query.at} />`}
    <${Card} flush><${Summary} experiment=${experiment} /><${Graph} experiment=${experiment} /><//>
    <${Tabs} name="tab" tabs=${tabs} />
    <${View} tab=${chosenTab(query.tab, tabs)} experiment=${experiment} />`;
}
