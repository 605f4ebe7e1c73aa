// The join tokens that have not expired, and the nodes that each has admitted.

import { useCurrent } from "../feeds/events.js";
import { dateTime } from "../format.js";
import { Action } from "../parts/actions.js";
import { BulkAction } from "../parts/bulk.js";
import { Card, Empty, Pending } from "../parts/layout.js";
import { Table } from "../parts/table.js";
import { some, toNode } from "../parts/why.js";
import { html } from "../ui.js";

function revocation({ id }) {
  const question = { title: `Revoke join token ${id}?`, detail: "It will admit no more nodes. Those that joined with it stay.", verb: "Revoke join token" };
  return html`<${Action} label="Revoke" name=${`Revoke ${id}`} method="DELETE" path=${`join-tokens/${encodeURIComponent(id)}`} question=${question} />`;
}

const admits = ({ single_use: single, uses }) => (!single ? "any number" : uses ? html`<span class="quiet">used up</span>` : "one node");

const COLUMNS = [
  { label: "Id", px: 110, grow: 1, cell: ({ id }) => html`<code>${id}</code>`, value: ({ id }) => id },
  { label: "Made by", px: 100, grow: 1, wide: true, cell: ({ created_by: user }) => html`<span>${user}</span>`, value: ({ created_by: user }) => user },
  { label: "Admits", px: 100, grow: 1, wide: true, cell: admits, header: "Single use", value: ({ single_use: single }) => single },
  { label: "Joined", px: 160, grow: 3, wide: true, cell: ({ nodes }) => nodes.length > 0 && html`<span>${some(nodes.map((name) => ({ name })), toNode)}</span>`, value: ({ nodes }) => nodes.join(" ") },
  { label: "Expires", px: 130, grow: 1, cell: ({ expires_at: at }) => html`<span class="figures" title=${at}>${dateTime(at)}</span>`, value: ({ expires_at: at }) => at },
  { label: "", px: 80, right: true, cell: revocation },
];

const TICKS = {
  idOf: ({ id }) => id,
  actions: (items) => html`<${BulkAction} label="Revoke" noun="join token" items=${items} nameOf=${({ id }) => id} detail="Nodes that joined with them stay."
    request=${({ id }) => ({ method: "DELETE", path: `join-tokens/${encodeURIComponent(id)}` })} />`,
};

export function JoinTokens() {
  const { data, problem } = useCurrent("join-tokens", { type: "join_token,credential" });
  const empty = html`<${Empty} title="No join token is valid" command="rota join-token">A machine needs one to become a node.<//>`;
  return html`<${Card} title="Join tokens" flush>
    ${data ? html`<${Table} label="Join tokens" noun="join token" ticks=${TICKS} columns=${COLUMNS} items=${data} keyOf=${({ id }) => id} size="short" empty=${empty} />`
      : html`<${Pending} problem=${problem} />`}
  <//>`;
}
