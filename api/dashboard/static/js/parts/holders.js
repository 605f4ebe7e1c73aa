// What each user holds, beside how much of it they use.

import { measured, number, percent, sum, tenths } from "../format.js";
import { link } from "../route.js";
import { seriesOf } from "../theme.js";
import { html, useMemo } from "../ui.js";
import { conditionOf, readingOf } from "./gpu.js";
import { Card } from "./layout.js";
import { Meter, User } from "./state.js";
import { Table } from "./virtual.js";
import { groupBy } from "./why.js";

function holdings(nodes, idle) {
  const seats = nodes.flatMap((node) => node.jobs.map((holder) => ({ node, ...holder })));
  return groupBy(seats, ({ user }) => user).map(([user, own]) => {
    const gpus = own.flatMap(({ node, gpus, gpu_share: share }) => {
      return node.gpus.filter(({ index }) => gpus.includes(index)).map((gpu) => ({ node, gpu, share }));
    });
    const loads = gpus.map(({ node, gpu, share }) => {
      const load = readingOf(node, gpu)?.utilization;
      return load == null ? null : load * share;
    });
    return {
      user,
      jobs: new Set(own.map(({ job }) => job)).size,
      cpus: sum(own, ({ cpus }) => cpus),
      gpus: sum(gpus, ({ share }) => share),
      used: measured(loads),
      idle: gpus.filter(({ node, gpu }) => conditionOf(node, gpu, idle) === "idle").length,
    };
  }).sort((a, b) => b.gpus - a.gpus || b.cpus - a.cpus);
}

export function Holders({ nodes, idle }) {
  const all = useMemo(() => holdings(nodes, idle), [nodes, idle]);
  if (!all.length) return null;
  const columns = [
    { label: "User", px: 110, grow: 1, cell: ({ user }) => html`<a href=${link(["experiments"], { user })}><${User} name=${user} /></a>` },
    { label: "Jobs", px: 60, right: true, wide: true, cell: ({ jobs }) => number(jobs) },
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
