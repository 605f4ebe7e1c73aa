// The events page: the audit trail, with its filters in the URL.

import { EventTable, MAIN_TYPES, NODE_TYPES } from "../parts/events.js";
import { ANY_AGE, pick, SelectFilter, TextFilter } from "../parts/fields.js";
import { Card, Heading } from "../parts/layout.js";
import { NameFilters, useNames } from "../parts/names.js";
import { route } from "../route.js";
import { html } from "../ui.js";

const FILTERS = ["ref", "type", "state", "since", "until"];
const TYPES = [
  [MAIN_TYPES, "Main events"],
  ["all", "Everything"],
  ["experiment", "Experiments"],
  ["job", "Jobs"],
  ["attempt,task,rank", "Attempts and tasks"],
  [NODE_TYPES, "Nodes"],
  ["schedule", "Schedules"],
  ["notification", "Notifications"],
  ["command", "Commands"],
  ["job.viewed", "Who looked"],
  ["token,policy", "Tokens and policy"],
];

export function EventsPage() {
  const { names, notice } = useNames();
  const filters = { type: MAIN_TYPES, ...pick(route.use().query, FILTERS), ...names };
  if (filters.type === "all") filters.type = null;
  return html`
    <${Heading} title="Events" />
    <${Card} flush>
      <div class="toolbar">
        <${TextFilter} name="ref" label="42, or 42/train" icon />
        <${SelectFilter} name="type" label="Type" options=${TYPES} />
        <${SelectFilter} name="since" label="Period" options=${ANY_AGE} />
        <${NameFilters} />
      </div>
      ${notice ?? html`<${EventTable} filters=${filters} />`}
    <//>`;
}
