// The list of experiments, newest first, with its filters in the URL.

import { useInstant } from "../clock.js";
import { useExperiments } from "../feeds/experiments.js";
import { dateTime, number, plain, roughly } from "../format.js";
import { ANY_AGE, pick, SelectFilter, TextFilter } from "../parts/fields.js";
import { Card, Empty, FIRST_JOB, Heading, Pending } from "../parts/layout.js";
import { ended, Outlook, Progress, State, StateIcon, total, User } from "../parts/state.js";
import { Table } from "../parts/virtual.js";
import { link, refLink, route } from "../route.js";
import { html, narrow } from "../ui.js";

const FILTERS = ["search", "state", "user", "project", "node", "since"];
const STATES = [["", "Any state"], ...["queued", "running", "succeeded", "failed", "cancelled"].map((state) => [state, state])];

function columns(now, onPhone) {
  const name = ({ id, name, state }) => html`
    ${onPhone && html`<${StateIcon} state=${state} />`}
    <a href=${refLink(id)} title=${name}><span class="quiet id">${id}</span> <span class="name">${plain(name)}</span></a>`;
  return [
    { label: "Experiment", px: 180, grow: 3, cell: name },
    { label: "State", px: 112, wide: true, cell: ({ state }) => html`<${State} state=${state} />` },
    { label: "Progress", px: 60, grow: 2, cell: ({ counts }) => html`<${Progress} counts=${counts} />` },
    { label: "Ended", px: onPhone ? 84 : 130, cell: ({ counts }) => html`<span>${number(ended(counts))} <span class="quiet">/ ${number(total(counts))}</span></span>` },
    { label: "Forecast", px: 300, grow: 2, wide: true, cell: (experiment) => html`<${Outlook} experiment=${experiment} now=${now} />` },
    { label: "User", px: 100, grow: 1, wide: true, cell: ({ user }) => html`<${User} name=${user} />` },
    { label: "Project", px: 90, grow: 1, wide: true, cell: ({ project }) => html`<span>${project}</span>` },
    {
      label: "Submitted", px: 92, right: true, wide: true,
      cell: ({ submitted_at: time }) => html`<span class="quiet" title=${dateTime(time)}>${roughly(time, now)} ago</span>`,
    },
  ];
}

export function ExperimentsPage() {
  const { query } = route.use();
  const filters = pick(query, FILTERS);
  const { data, problem } = useExperiments({ ...filters, at: query.at });
  const shown = columns(useInstant(), narrow.use());
  const empty = Object.keys(filters).length
    ? html`<${Empty} title="No experiment matches"><a href=${link(["experiments"])}>Clear the filters</a><//>`
    : html`<${Empty} title="No experiments yet" command=${FIRST_JOB}>Run one command, or give a file of jobs to <code>rota submit</code>.<//>`;
  return html`
    <${Heading} title="Experiments" />
    <${Card} flush>
      <div class="toolbar">
        <${TextFilter} name="search" label="Search" icon />
        <${SelectFilter} name="state" label="State" options=${STATES} />
        <${SelectFilter} name="since" label="Submitted" options=${ANY_AGE} />
        <${TextFilter} name="user" label="User" />
        <${TextFilter} name="project" label="Project" />
        <${TextFilter} name="node" label="Node" />
      </div>
      ${data
        ? html`<${Table} label="Experiments" columns=${shown} items=${data.items} keyOf=${({ id }) => id} rowHeight=${40} onEnd=${data.more} empty=${empty} />`
        : html`<${Pending} problem=${problem} />`}
    <//>`;
}
