// The table of events, each with a short description.

import { positionOf, useEvents } from "../feeds/events.js";
import { bytes, clockTime, dateTime, duration, number, plain, plural } from "../format.js";
import { link, nodeLink, partsOf, refLink, scheduleLink } from "../route.js";
import { html } from "../ui.js";
import { Empty, Name, Pending } from "./layout.js";
import { StateIcon } from "./state.js";
import { Table } from "./table.js";

const ending = ({ reason, exit_code: code }) => (reason && reason !== "exit" ? reason.replace("_", " ") : `exit ${code ?? "unknown"}`);
const jobs = ({ count }) => count > 1 && plural(count, "job");
const hardware = ({ cpus, gpus }) => [plural(cpus, "CPU"), plural(gpus.length, "GPU"), gpus.some((gpu) => !gpu.healthy) && "some unhealthy"];

/** The details to show for each event type. A type that is not listed shows only its name. */
const DETAILS = {
  "experiment.submitted": (data) => [data.name, plural(data.job_count, "job")],
  "experiment.ended": (data) => [data.state],
  "experiment.held": (data) => [data.reason],
  "command.done": (data) => [data.action, data.status, data.message],
  "policy.set": (data) => [data.scope, ...Object.entries(data.policy).map((pair) => pair.join("=")), data.members && `members=${data.members}`],
  "priority.set": (data) => [`${data.group} to ${data.priority}`],
  "time_limit.set": (data) => [`${data.group}${data.index === null ? "" : `.${data.index}`} to ${data.time_limit === null ? "none" : duration(data.time_limit)}`],
  "dependency.changed": (data) => [`${data.after} ${data.state ?? "was retried"}`],
  "group.deferred": (data) => [data.group, data.until ? `until ${dateTime(data.until)}` : `waits for ${data.nodes.join(", ")}`, data.message],
  "group.excluded": (data) => [`${data.group} avoids ${data.node}`, data.message],
  "group.resumed": (data) => [data.group],
  "rank.amended": (data) => [`rank ${data.rank} on ${data.node} had ended`, ending(data)],
  "token.created": (data) => [`${data.role} token for ${data.user}`, data.expires_at && `until ${dateTime(data.expires_at)}`],
  "token.revoked": (data) => [data.user ? `${data.user}'s token ${data.id}` : data.id],
  "user.removed": (data) => [`${data.user}'s tokens were revoked, and their work cancelled`],
  "join_token.created": (data) => [data.id, data.single_use && "for one node"],
  "join_token.revoked": (data) => [data.id],
  "credential.issued": (data) => [`for ${data.node}`, data.join_token && `by join token ${data.join_token}`],
  "credential.ended": (data) => [`of ${data.node}`, data.reason],
  "shared_credential.closed": () => ["it admits no new node"],
  "shared_credential.retired": () => ["it no longer works"],
  "node.revoked": () => ["shut out of the cluster"],
  "group.limited": (data) => [data.group, `time limit ${data.time_limit === null ? "none" : duration(data.time_limit)}`, `grace ${duration(data.grace)}`],
  "job.locked": (data) => [`only an admin can undo the ${data.kind}`, jobs(data)],
  "job.unlocked": (data) => [data.kind, jobs(data)],
  "schedule.added": (data) => [data.schedule, `${data.when} in ${data.timezone}`, `next ${dateTime(data.next_at)}`],
  "schedule.paused": (data) => [data.schedule, data.reason],
  "schedule.unpaused": (data) => [data.schedule, `next ${dateTime(data.next_at)}`],
  "schedule.removed": (data) => [data.schedule],
  "schedule.due": (data) => [data.schedule, `for ${dateTime(data.due_at)}`],
  "schedule.fired": (data) => [data.schedule, `for ${dateTime(data.due_at)}`],
  "schedule.skipped": (data) => [data.schedule, data.message],
  "outputs.pinned": (data) => [data.part ?? "all jobs", "they will not expire"],
  "outputs.unpinned": (data) => [data.part ?? "all jobs"],
  "outputs.expired": () => ["they had passed their keep, and were deleted"],
  "reservations.changed": (data) => [data.reservations.map(({ job }) => job).join(", ") || "none"],
  "job.viewed": (data) => [data.what],
  "job.queued": (data) => [jobs(data)],
  "job.retried": (data) => [jobs(data)],
  "job.deferred": (data) => [`until ${dateTime(data.until)}`],
  "job.lined_up": (data) => [jobs(data), `on ${data.node}, behind ${data.behind}`],
  "job.signalled": (data) => [data.action, jobs(data), `prefetched on ${data.node}`],
  "job.left_line": (data) => [`returned by ${data.node}`],
  "job.ended": (data) => [data.state, jobs(data), data.message],
  "attempt.placed": (data) => [`attempt ${data.attempt} on ${[...new Set(data.ranks.map(({ node }) => node))].join(", ")}`],
  "attempt.started": (data) => [`attempt ${data.attempt}`],
  "attempt.stopping": (data) => [data.reason, data.message],
  "attempt.ended": (data) => [`${ending(data)} after ${duration(data.elapsed)}`, data.message],
  "attempt.signalled": (data) => [data.signal, data.rank != null && `to rank ${data.rank}`],
  "rank.entered": (data) => [data.kind, `rank ${data.rank} on ${data.node}`, data.command, data.port, data.resumed && "reconnected"],
  "task.started": (data) => [`${data.name} on ${data.node}`],
  "task.ended": (data) => [data.name, `${ending(data)} after ${duration(data.elapsed)}`],
  "rank.ended": (data) => [`rank ${data.rank} on ${data.node}`, ending(data)],
  "outputs.stored": (data) => [`${bytes(data.size)} from ${data.node}`, !data.final && "while it ran"],
  "trial.suggested": (data) => Object.entries(data.params).map((pair) => pair.join("=")),
  "trial.pruned": (data) => [`at step ${data.step}`],
  "search.extended": (data) => [plural(data.count, "more trial")],
  "maintenance.scheduled": (data) => [`from ${dateTime(data.starts_at)}`, data.ends_at && `to ${dateTime(data.ends_at)}`, data.evict && "jobs are requeued", data.reason],
  "maintenance.cancelled": (data) => [`of ${dateTime(data.starts_at)}`],
  "attempt.eviction_warned": () => ["it will be requeued for maintenance"],
  "attempt.idle_warned": (data) => [data.message],
  "attempt.idle_cleared": (data) => [data.message],
  "notification.default_set": (data) => [data.channel ?? "no channel", data.on.join(", ")],
  "notification.subscribed": (data) => [data.channel, data.on.join(", ") || "nothing"],
  "notification.problem_raised": (data) => [data.message],
  "notification.sending": (data) => [`to ${data.channel}`],
  "notification.sent": (data) => [`to ${data.channel}`],
  "notification.failed": (data) => [data.channel, data.error],
  "notification.dropped": (data) => [`${plural(data.count, "notification")} for ${data.channel}`],
  "journal.sealed": (data) => [data.seal],
  "node.joined": hardware,
  "node.changed": hardware,
  "node.draining": (data) => [data.evacuate && "to be evacuated", data.reason],
};

const ICONS = {
  "experiment.submitted": "queued", "experiment.cancelled": "cancelled", "job.queued": "queued", "job.paused": "paused",
  "attempt.placed": "starting", "attempt.started": "running", "attempt.paused": "paused", "attempt.stopping": "stopping", "node.joined": "ready",
  "node.returned": "ready", "node.unreachable": "unreachable", "node.lost": "lost", "node.draining": "draining", "node.drained": "drained",
  "node.revoked": "blocked", "job.locked": "blocked", "user.removed": "cancelled", "outputs.pinned": "pin",
};

/** The node event types, without `node.reported`, which is bookkeeping and far outnumbers the rest. */
export const NODE_TYPES = ["joined", "changed", "unreachable", "lost", "returned", "draining", "drained", "undrained", "removed", "revoked"]
  .map((kind) => `node.${kind}`).concat("maintenance").join();

/** The event types shown by default: no tasks, ends of ranks, access log entries or bookkeeping. */
export const MAIN_TYPES = [
  "experiment.submitted", "experiment.cancelled", "experiment.held", "experiment.released", "experiment.ended", "experiment.removed",
  "job.ended", "job.retried", "job.paused", "job.unpaused", "attempt.placed", "attempt.stopping", "attempt.paused", "attempt.unpaused",
  "attempt.signalled", "rank.entered", "priority", "time_limit", "policy", "token", "timeline", "input",
  "user", "join_token", "credential", "shared_credential", "outputs.pinned", "outputs.unpinned", "outputs.expired",
  "attempt.idle_warned", "notification.subscribed", "notification.failed", "notification.dropped",
  NODE_TYPES,
].join();

const kindOf = ({ type }) => type.replace(/^rota\.|\.v\d+$/g, "");

function what(event) {
  const state = event.data.state ?? ICONS[kindOf(event)];
  const words = kindOf(event).replace(/[._]/g, " ");
  return html`${state ? html`<${StateIcon} state=${state} />` : html`<i class="icon bullet" />`}<span class="sentence">${words}</span>`;
}

const detailsOf = (event) => (DETAILS[kindOf(event)]?.(event.data) ?? []).filter(Boolean).join(" · ");

function details(event) {
  const text = plain(detailsOf(event));
  return html`<span class="quiet" title=${text}>${text}</span>`;
}

const refOf = ({ data }) => (data.experiment == null ? null : (data.job ?? data.experiment));

function subject(event) {
  const [ref, { node, schedule, user }] = [refOf(event), event.data];
  if (schedule && !ref) return html`<${Name} text=${schedule} href=${scheduleLink(user, schedule)} />`;
  return ref ? html`<${Name} text=${String(ref)} href=${refLink(ref)} />` : node && html`<a href=${nodeLink(node)}>${node}</a>`;
}

function position(event) {
  const at = positionOf(event);
  const href = link(refOf(event) ? partsOf(refOf(event)) : [], { at });
  return html`<a class="quiet" href=${href} title="Show it as it was then">${number(at)}</a>`;
}

const COLUMNS = [
  { label: "Time", px: 78, grow: 1.2, cell: ({ time }) => html`<span class="quiet figures" title=${time}>${clockTime(time)}</span>`, value: ({ time }) => time },
  { label: "Event", px: 160, grow: 2, cell: what, value: kindOf },
  { label: "Subject", px: 100, grow: 1.5, cell: subject, value: (event) => refOf(event) ?? event.data.schedule ?? event.data.node },
  { label: "Details", px: 240, grow: 5, cell: details, value: detailsOf },
  { label: "User", px: 100, cell: ({ data }) => html`<span class="quiet">${data.user}</span>`, value: ({ data }) => data.user },
  { label: "Done by", px: 100, cell: ({ data }) => data.actor, value: ({ data }) => data.actor },
  { label: "Position", px: 84, right: true, cell: position, value: positionOf },
];

export function EventTable({ filters, size }) {
  const { data, problem } = useEvents(filters);
  if (!data) return html`<${Pending} problem=${problem} />`;
  return html`<${Table} key=${JSON.stringify(filters)} label="Events" columns=${COLUMNS} items=${data.items} keyOf=${positionOf}
    rowHeight=${30} size=${size} shifted=${-data.arrived} noun="event" onEnd=${data.more} all=${data.all} empty=${html`<${Empty} title="No event matches" />`} />`;
}
