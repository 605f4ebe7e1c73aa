// Schedules: the list of them, and one with its next due times, its runs and its file.

import { useCurrent } from "../feeds/events.js";
import { wordFilter } from "../filters.js";
import { dateTime, plain } from "../format.js";
import { Action } from "../parts/actions.js";
import { BulkAction } from "../parts/bulk.js";
import { TextFilter } from "../parts/fields.js";
import { Callout, Card, Empty, Facts, Heading, Name, Pending, TextLines, withCode } from "../parts/layout.js";
import { tell } from "../parts/notices.js";
import { State, User } from "../parts/state.js";
import { Table } from "../parts/table.js";
import { link, refLink, route, scheduleLink } from "../route.js";
import { maySubmit, owns } from "../session.js";
import { html } from "../ui.js";

const EVENTS = { type: "schedule,experiment.ended,attempt.placed" };
const REMOVAL = "It will submit nothing more. Runs that have begun go on.";
const OVERLAPS = { skip: "Skip the new one", queue: "The new one waits", replace: "Cancel the old one" };

const pathOf = ({ name }) => `schedules/${encodeURIComponent(name)}`;
const fullName = ({ user, name }) => `${user}/${name}`;
const stateOf = ({ paused }) => (paused ? "paused" : "active");
const status = (schedule, pill) => html`<${State} state=${schedule.paused ? "paused" : "ready"} pill=${pill}>${stateOf(schedule)}<//>`;

function outcome(run) {
  if (!run) return html`<span class="quiet">none yet</span>`;
  if (!run.experiment) return html`<span title=${run.message}><${State} state="skipped" /></span>`;
  return html`<a class="name" href=${refLink(run.experiment)}>${run.experiment}</a>${run.state && html`<${State} state=${run.state} />`}`;
}

const COLUMNS = [
  { label: "Schedule", px: 120, grow: 2, cell: ({ user, name }) => html`<${Name} text=${name} href=${scheduleLink(user, name)} />`, value: ({ name }) => name },
  { label: "State", px: 88, cell: (schedule) => status(schedule), value: stateOf },
  { label: "When", px: 180, grow: 2, wide: true, cell: ({ when, timezone }) => html`<code>${plain(when)}</code><span class="quiet">${plain(timezone)}</span>`, value: ({ when }) => when },
  { label: "Time zone", value: ({ timezone }) => timezone },
  { label: "Next", px: 130, grow: 1, wide: true, cell: ({ next }) => html`<span class="figures">${dateTime(next[0])}</span>`, value: ({ next }) => next[0] },
  { label: "Last run", px: 130, grow: 1, cell: ({ runs }) => outcome(runs[0]), value: ({ runs }) => runs[0]?.experiment },
  { label: "User", px: 100, grow: 1, wide: true, cell: ({ user }) => html`<${User} name=${user} />`, value: ({ user }) => user },
  { label: "Project", px: 100, grow: 1, wide: true, cell: ({ project }) => html`<span>${project}</span>`, value: ({ project }) => project },
];

function bulkActions(ticked) {
  const own = ticked.filter(owns);
  const action = (label, items, ending, rest = {}) => html`<${BulkAction} key=${label} label=${label} noun="schedule" items=${items} nameOf=${fullName} detail=${rest.detail}
    request=${(each) => ({ method: rest.method, path: pathOf(each) + ending, query: { user: each.user } })} />`;
  return [
    action("Pause", own.filter(({ paused }) => !paused), "/pause"),
    action("Unpause", own.filter(({ paused }) => paused), "/unpause"),
    action("Remove", own, "", { method: "DELETE", detail: REMOVAL }),
  ];
}

export function SchedulesPage() {
  const { find } = route.use().query;
  const { data, problem } = useCurrent("schedules", EVENTS);
  const matches = wordFilter(find);
  const shown = data?.filter((each) => matches(`${each.name} ${each.user} ${each.project} ${each.experiment_name} ${stateOf(each)}`));
  const empty = data?.length ? html`<${Empty} title="No schedule matches" />`
    : html`<${Empty} title="No schedules yet">A schedule submits an experiment at set times, such as every night.<//>`;
  return html`
    <${Heading} title="Schedules">${maySubmit() && html`<a class="button" href=${link(["submit"], { schedule: 1 })}>New schedule</a>`}<//>
    <${Card} flush>
      <div class="toolbar"><${TextFilter} name="find" label="Search" icon /></div>
      ${shown ? html`<${Table} label="Schedules" noun="schedule" columns=${COLUMNS} items=${shown} keyOf=${fullName} empty=${empty}
        ticks=${maySubmit() && { idOf: fullName, actions: bulkActions }} />` : html`<${Pending} problem=${problem} />`}
    <//>`;
}

const note = ({ actor, message }) => message || (actor ? `Asked for by ${actor}` : "");
const RUN_COLUMNS = [
  { label: "Due", px: 130, cell: ({ due_at: at }) => html`<span class="figures">${dateTime(at)}</span>`, value: ({ due_at: at }) => at },
  { label: "Experiment", px: 150, grow: 1, cell: outcome, value: ({ experiment }) => experiment },
  { label: "State", value: ({ state }) => state ?? "skipped" },
  { label: "Note", px: 200, grow: 3, cell: (run) => html`<span class="quiet" title=${note(run)}>${plain(note(run))}</span>`, value: note },
];

function Actions({ schedule }) {
  const [path, query] = [pathOf(schedule), { user: schedule.user }];
  const [label, icon] = schedule.paused ? ["Unpause", "running"] : ["Pause", "paused"];
  const question = { title: `Remove the schedule ${schedule.name}?`, detail: REMOVAL, verb: "Remove schedule" };
  return html`
    <${Action} label="Run now" icon="running" path=${`${path}/run`} query=${query} done=${({ id }) => tell(`Submitted as experiment ${id}.`)} />
    <${Action} key=${label} label=${label} icon=${icon} path=${`${path}/${label.toLowerCase()}`} query=${query} />
    <${Action} label="Remove" icon="cancelled" method="DELETE" path=${path} query=${query} question=${question}
      done=${({ message }) => (tell(message), (location.hash = link(["schedules"])))} />`;
}

export function SchedulePage({ user, name }) {
  const { data: schedule, problem } = useCurrent(pathOf({ name }), { ...EVENTS, user }, null, { user });
  const trail = [["Schedules", link(["schedules"])]];
  if (!schedule) return html`<${Heading} title=${name} trail=${trail} /><${Pending} problem=${problem} />`;
  const times = (all) => all.map((time) => dateTime(time)).join("; ");
  return html`
    <${Heading} title=${name} trail=${trail} beside=${status(schedule, true)}>${owns(schedule) && html`<${Actions} schedule=${schedule} />`}<//>
    ${schedule.paused && html`<${Callout} tone="info" icon="paused">${withCode(schedule.paused)}<//>`}
    <${Card} flush><${Facts} items=${[
      ["User", html`<${User} name=${user} />`],
      ["Project", schedule.project],
      ["Experiment", plain(schedule.experiment_name)],
      ["When", html`<code>${plain(schedule.when)}</code> ${plain(schedule.timezone)}`],
      ["Next, in your time zone", times(schedule.next)],
      ["Waiting for the last run", times(schedule.pending)],
      ["When runs overlap", OVERLAPS[schedule.overlap] ?? schedule.overlap],
    ]} /><//>
    <${Card} title="Latest runs" tools=${html`<a href=${link(["events"], { type: "schedule", user })}>Events of schedules</a>`} flush>
      <${Table} label="Runs" noun="run" columns=${RUN_COLUMNS} items=${schedule.runs} rowHeight=${32} size="medium" empty=${html`<p class="none">It has not been due yet.</p>`} />
    <//>
    ${schedule.source && html`<${Card} title="File" flush><${TextLines} label="The schedule's file" text=${schedule.source} /><//>`}`;
}
