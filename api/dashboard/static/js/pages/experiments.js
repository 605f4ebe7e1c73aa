// The list of experiments, newest first, with its filters in the URL.

import { useInstant } from "../clock.js";
import { stateOf } from "../feeds/cluster.js";
import { useExperiments } from "../feeds/experiments.js";
import { dateTime, number, plain, plural, roughly } from "../format.js";
import { ANY_AGE, pick, SelectFilter, TextFilter } from "../parts/fields.js";
import { Card, Empty, FIRST_JOB, Heading, Name, Pending } from "../parts/layout.js";
import { describeNames, NameFilters, useNames } from "../parts/names.js";
import { ended, Outlook, Progress, State, StateIcon, total, User } from "../parts/state.js";
import { Table } from "../parts/table.js";
import { TickedWork } from "../parts/ticked.js";
import { link, refLink, route } from "../route.js";
import { maySubmit } from "../session.js";
import { html, narrow } from "../ui.js";

const STATES = [["", "Any state"], ...["queued", "running", "paused", "succeeded", "failed", "cancelled"].map((state) => [state, state])];

/** The gateway's filter for a state. It counts a paused experiment as queued or running, and has a flag for it. */
const stateFilter = (state) => (state === "paused" ? { paused: true } : { state, paused: ["queued", "running"].includes(state) ? false : null });

function columns(now, onPhone) {
  const name = (experiment) => html`
    ${onPhone && html`<${StateIcon} state=${stateOf(experiment)} />`}
    <span class="quiet id">${experiment.id}</span>${" "}<${Name} text=${experiment.name} href=${refLink(experiment.id)} />`;
  return [
    { label: "Id", value: ({ id }) => id },
    { label: "Experiment", px: 160, grow: 3, cell: name, value: (experiment) => experiment.name },
    { label: "State", px: 112, wide: true, cell: (experiment) => html`<${State} state=${stateOf(experiment)} />`, value: stateOf },
    { label: "Progress", px: 60, grow: 2, cell: ({ counts }) => html`<${Progress} counts=${counts} />` },
    { label: "Jobs", value: ({ counts }) => total(counts) },
    {
      label: "Ended", header: "Jobs ended", px: onPhone ? 84 : 130, value: ({ counts }) => ended(counts),
      cell: ({ counts }) => html`<span>${number(ended(counts))} <span class="quiet">/ ${number(total(counts))}</span></span>`,
    },
    { label: "Jobs failed", value: ({ counts }) => counts.failed ?? 0 },
    { label: "Forecast", px: 280, grow: 2, wide: true, cell: (experiment) => html`<${Outlook} experiment=${experiment} now=${now} />` },
    { label: "User", px: 100, grow: 1, wide: true, cell: ({ user }) => html`<${User} name=${user} />`, value: ({ user }) => user },
    { label: "Project", px: 90, grow: 1, wide: true, cell: ({ project }) => html`<span>${project}</span>`, value: ({ project }) => project },
    {
      label: "Submitted", px: 92, right: true, wide: true, value: ({ submitted_at: time }) => time,
      cell: ({ submitted_at: time }) => html`<span class="quiet" title=${dateTime(time)}>${roughly(time, now)} ago</span>`,
    },
    { label: "Ended", value: ({ ended_at: time }) => time },
    { label: "Deadline", value: ({ deadline_at: time }) => time },
  ];
}

const TICKS = {
  idOf: ({ id }) => id,
  nameOf: ({ id }) => `experiment ${id}`,
  actions: (items) => html`<${TickedWork} noun="experiment" items=${items} refs=${items.map(({ id }) => id)} />`,
};

function List({ names }) {
  const { query } = route.use();
  const { state, ...filters } = { ...pick(query, ["search", "state", "since"]), ...names };
  const { data, problem } = useExperiments({ ...filters, ...stateFilter(state), at: query.at });
  const shown = columns(useInstant(), narrow.use());
  if (!data) return html`<${Pending} problem=${problem} />`;
  const empty = state || Object.keys(filters).length ? html`<${Empty} title="No experiment matches"><a href=${link(["experiments"])}>Clear the filters</a><//>`
    : query.at ? html`<${Empty} title="No experiment had been submitted by then" />`
    : html`<${Empty} title="No experiments yet" command=${maySubmit() && FIRST_JOB}>${maySubmit() && "Run one command, or paste a file of jobs under New experiment."}<//>`;
  const count = `${data.more ? "More than " : ""}${plural(data.items.length, "experiment")}${plain(describeNames(names))}`;
  return html`<${Table} label="Experiments" columns=${shown} items=${data.items} keyOf=${({ id }) => id} rowHeight=${40} count=${count}
    onEnd=${data.more} all=${data.all} ticks=${!query.at && TICKS} empty=${empty} />`;
}

export function ExperimentsPage() {
  const { names, notice } = useNames();
  return html`
    <${Heading} title="Experiments">${maySubmit() && !route.get().query.at && html`<a class="button" href=${link(["submit"])}>New experiment</a>`}<//>
    <${Card} flush>
      <div class="toolbar">
        <${TextFilter} name="search" label="Search" icon />
        <${SelectFilter} name="state" label="State" options=${STATES} />
        <${SelectFilter} name="since" label="Submitted" options=${ANY_AGE} />
        <${NameFilters} />
      </div>
      ${notice ?? html`<${List} names=${names} />`}
    <//>`;
}
