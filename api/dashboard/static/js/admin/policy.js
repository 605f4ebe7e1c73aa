// The policy keys that are set, and for admins the means to set and unset them.

import { useCurrent } from "../feeds/events.js";
import { bytes, duration, plain } from "../format.js";
import { post } from "../http.js";
import { Action } from "../parts/actions.js";
import { BulkAction } from "../parts/bulk.js";
import { Card, Empty, Pending } from "../parts/layout.js";
import { tell } from "../parts/notices.js";
import { Table } from "../parts/table.js";
import { isAdmin } from "../session.js";
import { html } from "../ui.js";
import { Form } from "./form.js";

const counts = (resources) => Object.entries(resources).map((pair) => pair.join("=")).join(",");
const exactly = ({ key, value }) => (key === "resources" ? counts(value) : String(value));

/** For each key: its meaning, an example, and how its value is shown. */
const KEYS = {
  weight: ["The fair-share weight", "2"],
  max_gpus: ["The most GPUs allocated at once", "8"],
  max_cpus: ["The most CPUs allocated at once", "64"],
  max_priority: ["The highest priority to ask for", "10"],
  default_time_limit: ["The time limit of jobs that set none", "1d", duration],
  max_time_limit: ["The longest time limit to ask for", "7d", duration],
  max_grace: ["The longest grace period to ask for", "10m", duration],
  default_memory: ["The memory of jobs that request none", "4G", bytes],
  max_queued_jobs: ["The most unfinished jobs of a user", "100000"],
  max_command_rate: ["A user's commands a second, on average", "20"],
  max_uploads: ["A user's uploads that no experiment names yet", "10G", bytes],
  keep: ["How long outputs are kept", "30d", duration],
  idle_gpu_timeout: ["How long a job may leave its GPUs idle", "1h", duration],
  cpu_hour_price: ["The price of a CPU for an hour", "0.04"],
  gpu_hour_price: ["The price of a GPU for an hour", "2.5"],
  members: ["Who may submit to a project", "ada,bob", (users) => users.join(", ")],
  resources: ["What the whole cluster shares, such as licences", "matlab=4,ansys=2", counts],
};

const fields = ({ scope, key }) => [
  { name: "scope", label: "For", options: [["cluster", "The cluster"], ["user", "A user"], ["project", "A project"]] },
  scope !== "cluster" && { name: "name", label: scope === "user" ? "User" : "Project", required: true },
  { name: "key", label: "Key", options: Object.keys(KEYS).map((each) => [each, each]) },
  { name: "value", label: KEYS[key][0], placeholder: `such as ${KEYS[key][1]}`, required: true },
];

const change = ({ scope, name, key }, value) => ({ set: { [key]: value }, ...(scope !== "cluster" && { [scope]: name }) });

async function set(values) {
  const { message } = await (await post("policy", change({ ...values, name: values.name.trim() }, values.value.trim()))).json();
  tell(message);
}

function rowsOf({ cluster, users, projects }) {
  const of = (scope) => ([name, policy]) => Object.entries(policy).map(([key, value]) => ({ scope, name, key, value }));
  return [...of("cluster")(["", cluster]), ...Object.entries(users).flatMap(of("user")), ...Object.entries(projects).flatMap(of("project"))];
}

const whose = ({ scope, name }) => `${scope} ${name}`.trim();
const unsetting = (row) => html`<${Action} label="Unset" name=${`Unset ${row.key} for ${whose(row)}`} path="policy" body=${change(row, null)} />`;

const nameOf = (row) => `${row.key} for ${whose(row)}`;
const TICKS = {
  idOf: nameOf,
  actions: (items) => html`<${BulkAction} label="Unset" noun="key" items=${items} nameOf=${nameOf} request=${(row) => ({ path: "policy", body: change(row, null) })} />`,
};

export function Policy() {
  const { data, problem } = useCurrent("policy", { type: "policy,user" });
  const columns = [
    { label: "For", px: 66, grow: 1, cell: (row) => html`<span title=${whose(row)}>${row.name ? html`<span class="quiet wide">${row.scope} </span>${row.name}` : "cluster"}</span>`, value: whose },
    { label: "Key", px: 130, grow: 1, cell: ({ key }) => html`<code>${key}</code>`, value: ({ key }) => key },
    { label: "Value", px: 64, grow: 1, cell: ({ key, value }) => html`<span class="name" title=${exactly({ key, value })}>${plain((KEYS[key]?.[2] ?? String)(value))}</span>`, value: exactly },
    { label: "Meaning", px: 280, grow: 2, wide: true, cell: ({ key }) => html`<span class="quiet">${KEYS[key]?.[0]}</span>` },
    isAdmin() && { label: "", px: 70, right: true, cell: unsetting },
  ];
  const empty = html`<${Empty} title="No policy is set">All users have equal shares, and the default limits.<//>`;
  return html`<${Card} title="Policy" hint="A key of the cluster applies to each user who has no value of their own" flush>
    ${isAdmin() && html`<${Form} label="Set a key" fields=${fields} initial=${{ scope: "cluster", name: "", key: "max_gpus", value: "" }}
      verb="Set" submit=${set} clears=${["value"]} />`}
    ${data ? html`<${Table} label="Policy" noun="key" ticks=${isAdmin() && TICKS} columns=${columns} items=${rowsOf(data)} keyOf=${(row) => `${whose(row)} ${row.key}`} empty=${empty} />`
      : html`<${Pending} problem=${problem} />`}
  <//>`;
}
