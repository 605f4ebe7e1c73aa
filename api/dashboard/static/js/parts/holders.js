// The table of each user's allocated resources, and how much of them is really used.

import { amount, number, percent, sum, UNKNOWN } from "../format.js";
import { link } from "../route.js";
import { html, useMemo } from "../ui.js";
import { colourOfHolder, conditionOf, exact, readingOf, sharesOf } from "./gpu.js";
import { Card } from "./layout.js";
import { Meter, OTHERS, User } from "./state.js";
import { Table } from "./table.js";

/** A row for each user. One with a null `user` is what other projects hold. */
function holdings(nodes, marks) {
  const users = new Map();
  const rowOf = (user) => users.get(user) ?? users.set(user, { user, jobs: new Set(), cpus: 0, gpus: 0, used: null, measured: 0, idle: 0 }).get(user);
  for (const node of nodes) {
    for (const { user, job, cpus } of node.jobs) {
      rowOf(user).jobs.add(job);
      rowOf(user).cpus += cpus;
    }
    const unseen = exact(node.cpus - node.free.cpus - sum(node.jobs, ({ cpus }) => cpus));
    if (unseen > 0) rowOf(null).cpus += unseen;
    for (const gpu of node.gpus.filter(({ free }) => free < 1)) {
      const load = readingOf(node, gpu)?.utilization;
      for (const { user, share } of sharesOf(node, gpu)) {
        const own = rowOf(user);
        own.gpus += share;
        if (load != null) [own.used, own.measured] = [own.used + load * share, own.measured + share];
        if (conditionOf(node, gpu, marks) === "idle") own.idle++;
      }
    }
  }
  return [...users.values()].sort((a, b) => b.gpus - a.gpus || b.cpus - a.cpus);
}

const busy = ({ used, measured }) => (measured ? used / measured : null);
const name = ({ user }) => (user ? html`<a href=${link(["experiments"], { user })}><${User} name=${user} /></a>` : html`<${User} />`);

export function Holders({ nodes, marks, knowsIdle }) {
  const all = useMemo(() => holdings(nodes, marks), [nodes, marks]);
  if (!all.length) return null;
  const columns = [
    { label: "User", px: 124, grow: 1, cell: name, value: ({ user }) => user ?? OTHERS },
    { label: "Jobs", px: 60, right: true, wide: true, cell: ({ user, jobs }) => (user ? number(jobs.size) : UNKNOWN), value: ({ jobs }) => jobs.size || null },
    { label: "CPUs", px: 70, right: true, wide: true, cell: ({ cpus }) => amount(cpus), value: ({ cpus }) => exact(cpus) },
    { label: "GPUs", px: 70, right: true, cell: ({ gpus }) => amount(gpus), value: ({ gpus }) => exact(gpus) },
    { label: "", px: 70, grow: 3, cell: ({ user, gpus, used }) => gpus > 0 && html`<${Meter} held=${gpus} used=${used} whole=${all[0].gpus} colour=${colourOfHolder(user)} />` },
    { label: "Busy", px: 60, right: true, cell: (row) => percent(busy(row)), value: busy },
    knowsIdle && { label: "Idle", px: 60, right: true, wide: true, cell: (row) => row.idle || "", value: (row) => (row.user ? row.idle : null) },
  ];
  return html`<${Card} title="Who holds what" hint="Busy is the mean of the GPUs that have a reading" flush>
    <${Table} label="Holders" noun="holder" columns=${columns} items=${all} keyOf=${({ user }) => user ?? ""} rowHeight=${32} size="short" />
  <//>`;
}
