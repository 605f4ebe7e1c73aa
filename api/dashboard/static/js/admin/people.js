// Everyone who has a token or has submitted work, as `rota user ls` lists them.

import { useCurrent } from "../feeds/events.js";
import { wordFilter } from "../filters.js";
import { amount, bytes, clockTime, number, plural } from "../format.js";
import { Action } from "../parts/actions.js";
import { BulkAction } from "../parts/bulk.js";
import { TextFilter } from "../parts/fields.js";
import { Card, Empty, Pending } from "../parts/layout.js";
import { User } from "../parts/state.js";
import { Table } from "../parts/table.js";
import { link, route } from "../route.js";
import { session } from "../session.js";
import { html } from "../ui.js";

const isRemovable = ({ name, tokens, running, waiting }) => name !== session.get().user && Boolean(tokens.length || running || waiting);

function removal(user) {
  const { name, tokens, running, waiting } = user;
  if (!isRemovable(user)) return null;
  const question = {
    title: `Remove ${name}?`,
    detail: `${plural(tokens.length, "token")} will be revoked, and ${plural(running + waiting, "unfinished job")} cancelled. `
      + "Their files and history stay.",
    verb: "Remove user",
  };
  return html`<${Action} label="Remove" name=${`Remove ${name}`} method="DELETE" path=${`users/${encodeURIComponent(name)}`} question=${question} />`;
}

const roles = (user) => (user.roles.length ? html`<span>${user.roles.join(", ")}</span>` : html`<span class="quiet">${user.removed_at ? "removed" : "no token"}</span>`);

const COLUMNS = [
  { label: "User", px: 90, grow: 2, cell: ({ name }) => html`<a href=${link(["experiments"], { user: name })}><${User} name=${name} /></a>`, value: ({ name }) => name },
  { label: "Roles", px: 80, grow: 1, cell: roles, value: (user) => user.roles.join(" ") },
  { label: "Member of", px: 100, grow: 1, wide: true, cell: ({ projects }) => html`<span title=${projects.join(", ")}>${projects.join(", ")}</span>`, value: ({ projects }) => projects.join(" ") },
  { label: "Last active", px: 130, grow: 1, wide: true, cell: ({ active_at: at }) => html`<span class="quiet figures">${clockTime(at)}</span>`, value: ({ active_at: at }) => at },
  { label: "Tokens", px: 70, right: true, wide: true, cell: ({ tokens }) => number(tokens.length), value: ({ tokens }) => tokens.length },
  { label: "Running", px: 76, right: true, wide: true, cell: ({ running }) => number(running), value: ({ running }) => running },
  { label: "Waiting", px: 76, right: true, wide: true, cell: ({ waiting }) => number(waiting), value: ({ waiting }) => waiting },
  { label: "GPUs", px: 60, right: true, wide: true, cell: ({ gpus }) => amount(gpus), value: ({ gpus }) => gpus },
  { label: "Disk", px: 72, right: true, cell: ({ disk }) => bytes(disk), header: "Disk bytes", value: ({ disk }) => disk },
  { label: "", px: 84, right: true, cell: removal },
];

const TICKS = {
  idOf: ({ name }) => name,
  actions: (items) => html`<${BulkAction} label="Remove" noun="user" items=${items.filter(isRemovable)} nameOf=${({ name }) => name}
    detail="Their tokens will be revoked, and their unfinished jobs cancelled. Their files and history stay."
    request=${({ name }) => ({ method: "DELETE", path: `users/${encodeURIComponent(name)}` })} />`,
};

export function People() {
  const { data, problem } = useCurrent("users", { type: "token,user,policy" });
  const matches = wordFilter(route.use().query.find);
  const users = data?.filter((user) => matches([user.name, ...user.roles, ...user.projects].join(" ")));
  return html`<${Card} title="People" tools=${html`<${TextFilter} name="find" label="User" icon />`} flush>
    ${users ? html`<${Table} label="People" noun="user" ticks=${TICKS} columns=${COLUMNS} items=${users} keyOf=${({ name }) => name} empty=${html`<${Empty} title="No user matches" />`} />`
      : html`<${Pending} problem=${problem} />`}
  <//>`;
}
