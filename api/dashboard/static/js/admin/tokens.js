// Users' tokens: listing, creating and revoking them.

import { now } from "../clock.js";
import { useCurrent } from "../feeds/events.js";
import { wordFilter } from "../filters.js";
import { day } from "../format.js";
import { post } from "../http.js";
import { Action } from "../parts/actions.js";
import { BulkAction } from "../parts/bulk.js";
import { TextFilter } from "../parts/fields.js";
import { Callout, Card, Command, Empty, Pending } from "../parts/layout.js";
import { State, User } from "../parts/state.js";
import { Table } from "../parts/table.js";
import { route } from "../route.js";
import { session } from "../session.js";
import { html, useState } from "../ui.js";
import { Form } from "./form.js";

const DAY_SECONDS = 86_400;

const FIELDS = [
  { name: "user", label: "User", required: true },
  { name: "role", label: "Role", options: ["member", "viewer", "admin"].map((role) => [role, role]) },
  { name: "projects", label: "Only these projects", placeholder: "all, or such as speech, vision" },
  { name: "days", label: "Expires", options: [["", "Never"], ["1", "In a day"], ["30", "In 30 days"], ["90", "In 90 days"], ["365", "In a year"]] },
];

function expiry({ expires_at: at }) {
  if (!at) return html`<span class="quiet">never</span>`;
  return Date.parse(at) <= now() ? html`<${State} state="cancelled">expired<//>` : html`<span title=${at}>${day(at)}</span>`;
}

function revocation({ id, user, role }) {
  const own = user === session.get().user ? " If you signed in with it, you will be signed out." : "";
  const question = { title: `Revoke ${user}'s ${role} token ${id}?`, detail: `It will stop working at once.${own}`, verb: "Revoke token" };
  return html`<${Action} label="Revoke" name=${`Revoke ${id}`} method="DELETE" path=${`tokens/${encodeURIComponent(id)}`} question=${question} />`;
}

const COLUMNS = [
  { label: "User", px: 90, grow: 2, cell: ({ user }) => html`<${User} name=${user} />`, value: ({ user }) => user },
  { label: "Role", px: 74, grow: 1, wide: true, cell: ({ role }) => role, value: ({ role }) => role },
  { label: "Projects", px: 120, grow: 2, wide: true, cell: ({ projects }) => html`<span class=${projects.length ? null : "quiet"}>${projects.join(", ") || "all"}</span>`, value: ({ projects }) => projects.join(" ") },
  { label: "Id", px: 110, grow: 1, cell: ({ id }) => html`<code>${id}</code>`, value: ({ id }) => id },
  { label: "Expires", px: 104, grow: 1, wide: true, cell: expiry, value: ({ expires_at: at }) => at },
  { label: "", px: 80, right: true, cell: revocation },
];

const nameOf = ({ id, user }) => `${user}'s ${id}`;
const TICKS = {
  idOf: ({ id }) => id,
  nameOf,
  actions: (items) => html`<${BulkAction} label="Revoke" noun="token" items=${items} nameOf=${nameOf} detail="They will stop working at once."
    request=${({ id }) => ({ method: "DELETE", path: `tokens/${encodeURIComponent(id)}` })} />`,
};

export function Tokens() {
  const { data, problem } = useCurrent("tokens", { type: "token" });
  const matches = wordFilter(route.use().query.find);
  const [made, setMade] = useState(null);

  async function create({ user, role, projects, days }) {
    setMade(null);
    const body = { user: user.trim(), role, projects: projects.split(/[\s,]+/).filter(Boolean), lifetime: days ? days * DAY_SECONDS : null };
    setMade(await (await post("tokens", body)).json());
  }

  // The agents' token is retired with `rota nodes retire-shared`, which checks that no node still needs it.
  const tokens = data?.filter(({ id, user, role, projects }) => role !== "agent" && matches([id, user, role, ...projects].join(" ")))
    .sort((a, b) => a.user.localeCompare(b.user));
  return html`<${Card} title="Tokens" tools=${html`<${TextFilter} name="find" label="Search" icon />`} flush>
    <${Form} label="New token" fields=${() => FIELDS} initial=${{ user: "", role: "member", projects: "", days: "" }}
      verb="Create token" submit=${create} clears=${["user"]} />
    ${made && html`<${Callout} tone="info" icon="succeeded">
      <b>Give this token to ${made.user} now.</b> It is not stored, and will not be shown again.
      <${Command} text=${made.token} label="Copy the token" />
    <//>`}
    ${tokens ? html`<${Table} label="Tokens" noun="token" ticks=${TICKS} empty=${html`<${Empty} title="No token matches" />`}
      columns=${COLUMNS} items=${tokens} keyOf=${({ id }) => id} size="medium" />` : html`<${Pending} problem=${problem} />`}
  <//>`;
}
