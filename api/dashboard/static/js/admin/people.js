// Everyone who has a token or has submitted work, as `rota user ls` lists them.

import { useCurrent } from "../feeds/events.js";
import { bytes, clockTime, number, plural } from "../format.js";
import { Action } from "../parts/actions.js";
import { TextFilter } from "../parts/fields.js";
import { Card, Empty, Pending } from "../parts/layout.js";
import { User } from "../parts/state.js";
import { Table } from "../parts/virtual.js";
import { link, route } from "../route.js";
import { session } from "../session.js";
import { html } from "../ui.js";

function removal({ name, tokens, running, waiting }) {
  if (name === session.get().user || !(tokens.length || running || waiting)) return null;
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
  { label: "User", px: 110, grow: 2, cell: ({ name }) => html`<a href=${link(["experiments"], { user: name })}><${User} name=${name} /></a>` },
  { label: "Roles", px: 80, grow: 1, cell: roles },
  { label: "Member of", px: 100, grow: 1, wide: true, cell: ({ projects }) => html`<span title=${projects.join(", ")}>${projects.join(", ")}</span>` },
  { label: "Last active", px: 130, grow: 1, wide: true, cell: ({ active_at: at }) => html`<span class="quiet figures">${clockTime(at)}</span>` },
  { label: "Tokens", px: 70, right: true, wide: true, cell: ({ tokens }) => number(tokens.length) },
  { label: "Running", px: 76, right: true, wide: true, cell: ({ running }) => number(running) },
  { label: "Waiting", px: 76, right: true, wide: true, cell: ({ waiting }) => number(waiting) },
  { label: "GPUs", px: 60, right: true, wide: true, cell: ({ gpus }) => number(gpus) },
  { label: "Disk", px: 72, right: true, cell: ({ disk }) => bytes(disk) },
  { label: "", px: 84, right: true, cell: removal },
];

export function People() {
  const { data, problem } = useCurrent("users", { type: "token,user,policy" });
  const wanted = (route.use().query.find ?? "").trim().toLowerCase();
  const users = data?.filter(({ name }) => name.toLowerCase().includes(wanted));
  return html`<${Card} title="People" hint=${users && number(users.length)} tools=${html`<${TextFilter} name="find" label="User" icon />`} flush>
    ${users ? html`<${Table} label="People" columns=${COLUMNS} items=${users} keyOf=${({ name }) => name} empty=${html`<${Empty} title="No user matches" />`} />`
      : html`<${Pending} problem=${problem} />`}
  <//>`;
}
