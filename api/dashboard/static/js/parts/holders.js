// The table of each user's allocated resources, and how much of them is really used.

import { number, percent, tenths } from "../format.js";
import { link } from "../route.js";
import { seriesOf } from "../theme.js";
import { html, useMemo } from "../ui.js";
import { conditionOf, readingOf } from "./gpu.js";
import { Card } from "./layout.js";
import { Meter, User } from "./state.js";
import { Table } from "./virtual.js";

function holdings(nodes, idle) {
  const users = new Map();
  for (const node of nodes) {
    for (const { user, job, cpus, gpus, gpu_share: share } of node.jobs) {
      if (!users.has(user)) users.set(user, { user, jobs: new Set(), cpus: 0, gpus: 0, used: null, idle: 0 });
      const own = users.get(user);
      own.jobs.add(job);
      own.cpus += cpus;
      for (const gpu of node.gpus) {
        if (!gpus.includes(gpu.index)) continue;
        const load = readingOf(node, gpu)?.utilization;
        own.gpus += share;
        if (load != null) own.used += load * share;
        if (conditionOf(node, gpu, idle) === "idle") own.idle++;
      }
    }
  }
  return [...users.values()].sort((a, b) => b.gpus - a.gpus || b.cpus - a.cpus);
}

export function Holders({ nodes, idle }) {
  const all = useMemo(() => holdings(nodes, idle), [nodes, idle]);
  if (!all.length) return null;
  const columns = [
    { label: "User", px: 110, grow: 1, cell: ({ user }) => html`<a href=${link(["experiments"], { user })}><${User} name=${user} /></a>` },
    { label: "Jobs", px: 60, right: true, wide: true, cell: ({ jobs }) => number(jobs.size) },
    { label: "CPUs", px: 70, right: true, wide: true, cell: ({ cpus }) => tenths(cpus) },
    { label: "GPUs", px: 70, right: true, cell: ({ gpus }) => tenths(gpus) },
    { label: "", px: 70, grow: 3, cell: ({ user, gpus, used }) => gpus > 0 && html`<${Meter} held=${gpus} used=${used} whole=${all[0].gpus} colour=${seriesOf(user)} />` },
    { label: "Busy", px: 60, right: true, cell: ({ gpus, used }) => percent(used == null ? null : used / gpus) },
    { label: "Idle", px: 60, right: true, wide: true, cell: (row) => row.idle || "" },
  ];
  return html`<${Card} title="Who holds what" flush>
    <${Table} label="Holders" columns=${columns} items=${all} keyOf=${({ user }) => user} rowHeight=${32} size="short" />
  <//>`;
}
