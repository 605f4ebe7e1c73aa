// The audit trail, with the filters in the address.

import { EventTable } from "../parts/events.js";
import { ANY_AGE, pick, SelectFilter, TextFilter } from "../parts/fields.js";
import { Card, Heading } from "../parts/layout.js";
import { route } from "../route.js";
import { html } from "../ui.js";

const TYPES = [
  ["", "All events"],
  ["rota.experiment.", "Experiments"],
  ["rota.job.", "Jobs"],
  ["rota.attempt.,rota.task.,rota.rank.", "Attempts and tasks"],
  ["rota.node.", "Nodes"],
  ["rota.command.", "Commands"],
  ["rota.job.viewed", "Who looked"],
  ["rota.token.,rota.policy.", "Tokens and policy"],
];

export function EventsPage() {
  const filters = pick(route.use().query, ["ref", "type", "user", "project", "node", "state", "since", "until"]);
  return html`
    <${Heading} title="Events" />
    <${Card} flush>
      <div class="toolbar">
        <${TextFilter} name="ref" label="42, or 42/train" icon />
        <${SelectFilter} name="type" label="Type" options=${TYPES} />
        <${SelectFilter} name="since" label="Period" options=${ANY_AGE} />
        <${TextFilter} name="user" label="User" />
        <${TextFilter} name="project" label="Project" />
        <${TextFilter} name="node" label="Node" />
      </div>
      <${EventTable} filters=${filters} />
    <//>`;
}
