// The join tokens that have not expired, and the nodes that each has admitted.

import { useCurrent } from "../feeds/events.js";
import { dateTime, number } from "../format.js";
import { Action } from "../parts/actions.js";
import { Card, Empty, Pending } from "../parts/layout.js";
import { Table } from "../parts/virtual.js";
import { some, toNode } from "../parts/why.js";
import { html } from "../ui.js";

function revocation({ id }) {
  const question = { title: `Revoke join token ${id}?`, detail: "It will admit no more nodes. Those that joined with it stay.", verb: "Revoke join token" };
  return html`<${Action} label="Revoke" name=${`Revoke ${id}`} method="DELETE" path=${`join-tokens/${encodeURIComponent(id)}`} question=${question} />`;
}

const admits = ({ single_use: single, uses }) => (!single ? "any number" : uses ? html`<span class="quiet">used up</span>` : "one node");

const COLUMNS = [
  { label: "Id", px: 110, grow: 1, cell: ({ id }) => html`<code>${id}</code>` },
  { label: "Made by", px: 100, grow: 1, wide: true, cell: ({ created_by: user }) => html`<span>${user}</span>` },
  { label: "Admits", px: 100, grow: 1, wide: true, cell: admits },
  { label: "Joined", px: 160, grow: 3, wide: true, cell: ({ nodes }) => nodes.length > 0 && html`<span>${some(nodes.map((name) => ({ name })), toNode)}</span>` },
  { label: "Expires", px: 130, grow: 1, cell: ({ expires_at: at }) => html`<span class="figures" title=${at}>${dateTime(at)}</span>` },
  { label: "", px: 80, right: true, cell: revocation },
];

export function JoinTokens() {
  const { data, problem } = useCurrent("join-tokens", { type: "join_token,credential" });
  const empty = html`<${Empty} title="No join token is valid" command="rota join-token">A machine needs one to become a node.<//>`;
  return html`<${Card} title="Join tokens" hint=${data && number(data.length)} flush>
    ${data ? html`<${Table} label="Join tokens" columns=${COLUMNS} items=${data} keyOf=${({ id }) => id} size="short" empty=${empty} />`
      : html`<${Pending} problem=${problem} />`}
  <//>`;
}
