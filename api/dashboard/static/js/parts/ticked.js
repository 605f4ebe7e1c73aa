// What can be done with ticked experiments or jobs: comparing them, and the commands that their owners may send.

import { sum } from "../format.js";
import { pathOf } from "../http.js";
import { link } from "../route.js";
import { owns } from "../session.js";
import { html, observable } from "../ui.js";
import { BulkAction } from "./bulk.js";

export const MAX_COMPARED = 50;

/** The ticked jobs. They stay ticked from one experiment's page to the next, so that they can be compared. */
export const tickedJobs = observable(new Set());

const MOVING = ["blocked", "queued", "starting", "running"];
const COMMANDS = [
  ["Pause", MOVING],
  ["Unpause", ["paused"]],
  ["Retry", ["failed", "cancelled", "skipped"]],
  ["Cancel", [...MOVING, "paused", "stopping"], "They will be stopped, and work that is not saved will be lost."],
];

/** `items` are `{id, user, removed, counts}`. A command is offered for those in which it would change a job. */
export function TickedWork({ noun, items, refs }) {
  const own = items.filter((item) => owns(item) && !item.removed);
  return html`
    ${refs.length <= MAX_COMPARED ? html`<a class="button" href=${link(["compare"], { runs: refs.join() })}>Compare</a>` : html`<span class="quiet">Up to ${MAX_COMPARED} can be compared</span>`}
    ${COMMANDS.map(([label, states, detail]) => html`<${BulkAction} key=${label} label=${label} noun=${noun} detail=${detail}
      items=${own.filter(({ counts }) => sum(states, (state) => counts[state]))} nameOf=${({ id }) => id}
      request=${({ id }) => ({ path: `${pathOf(id)}/${label.toLowerCase()}` })} />`)}`;
}
