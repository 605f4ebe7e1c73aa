// The action buttons. They are shown only to users who may use them, and never for a past time.

import { plural, sum } from "../format.js";
import { pathOf, send } from "../http.js";
import { link, refLink, route, setQuery } from "../route.js";
import { isAdmin, owns } from "../session.js";
import { html, useState } from "../ui.js";
import { Icon } from "./icon.js";
import { ask, tell } from "./notices.js";

const UNFINISHED = ["blocked", "queued", "starting", "running", "paused", "stopping"];

/** A button that sends a command. Ticking the question's `option` sets the query parameter that its `flag` names. */
export function Action({ label, name, icon, method = "POST", path, query, body = {}, question, done = ({ message }) => tell(message) }) {
  const [busy, setBusy] = useState(false);

  async function act() {
    const answer = busy ? null : question ? await ask(question) : {};
    if (!answer) return;
    setBusy(true);
    try {
      const sent = {
        query: answer.ticked ? { ...query, [question.flag]: true } : query,
        body: answer.text ? { ...body, reason: answer.text } : body,
      };
      done(await (await send(method, path, sent)).json());
    } catch (problem) {
      tell(problem.message, "bad");
    }
    setBusy(false);
  }

  return html`<button aria-label=${name} aria-disabled=${busy || null} onClick=${act}>${icon && html`<${Icon} name=${icon} />`}${label}</button>`;
}

function openRerun({ id }) {
  tell(`Submitted again as experiment ${id}.`);
  location.hash = refLink(id);
}

/** After a retry, the page follows the new attempt, whichever one it was showing. */
function showLastAttempt({ message }) {
  tell(message);
  setQuery({ attempt: null, rank: null, line: null, file: null });
}

/** The buttons for an experiment, or with `job` for one of its jobs. */
export function WorkActions({ experiment, job }) {
  if (route.use().query.at || !owns(experiment) || experiment.removed) return null;
  const counts = job ? { [job.state]: 1 } : experiment.counts;
  const count = (...states) => sum(states, (state) => counts[state]);
  const path = pathOf(job?.id ?? experiment.id);
  const noun = job ? "job" : "experiment";
  const cancelling = {
    title: `Cancel ${noun} ${job?.id ?? experiment.id}?`,
    detail: `${plural(count(...UNFINISHED), "unfinished job")} will be stopped, and work that is not saved will be lost.`,
    option: "Force: kill at once, with no grace period",
    flag: "force",
    verb: `Cancel ${noun}`,
  };
  const requeueing = {
    title: `Requeue job ${job?.id}?`,
    detail: "It will be stopped and started again, and work that is not saved will be lost.",
    verb: "Requeue job",
  };
  const offered = [
    count("blocked", "queued", "starting", "running") && { label: "Pause", icon: "paused", path: `${path}/pause` },
    (count("paused") || (!job && experiment.held)) && { label: "Unpause", icon: "running", path: `${path}/unpause` },
    job?.state === "running" && !job.stdin && { label: "Requeue", icon: "queued", path: `${path}/requeue`, question: requeueing, done: showLastAttempt },
    count("failed", "cancelled", "skipped") && { label: "Retry", icon: "retry", path: `${path}/retry`, done: showLastAttempt },
    !job && { label: "Rerun", icon: "copy", path: `${path}/rerun`, done: openRerun },
    count(...UNFINISHED) && { label: "Cancel", icon: "cancelled", path: `${path}/cancel`, question: cancelling },
  ];
  return html`
    ${offered.filter(Boolean).map((action) => html`<${Action} key=${action.label} ...${action} />`)}
    ${!job && html`<a class="button" href=${link(["submit"], { from: experiment.id })}><${Icon} name="edit" />Rerun with edits</a>`}`;
}

/** A button that gives a search half as many trials again. */
export function ExtendSearch({ experiment, group }) {
  if (route.use().query.at || !owns(experiment) || experiment.removed || !group.objective.search) return null;
  const more = Math.ceil(group.size / 2);
  const question = {
    title: `Add ${plural(more, "trial")} to ${group.name}?`,
    detail: "The jobs that need this search will run again once it has ended.",
    verb: "Add trials",
  };
  const path = `${pathOf(`${experiment.id}/${group.name}`)}/set`;
  return html`<${Action} label="Extend" icon="running" path=${path} body=${{ trials: group.size + more }} question=${question} />`;
}

function leaveNode({ message }) {
  tell(message);
  location.hash = link([]);
}

export function NodeActions({ node }) {
  if (route.use().query.at || !isAdmin()) return null;
  const path = `nodes/${encodeURIComponent(node.name)}`;
  const evacuating = {
    title: `Evacuate ${node.name}?`,
    detail: "Its preemptible jobs will be stopped. When the others have ended, the files that only it holds will be copied to the blob store.",
    verb: "Evacuate node",
  };
  const revoking = {
    title: `Revoke ${node.name}?`,
    detail: "It will be removed and shut out at once. Its running jobs will be lost, with the outputs that only it holds. "
      + "It can return only with a new join token.",
    verb: "Revoke node",
  };
  const revoke = html`<${Action} key="revoke" label="Revoke" icon="blocked" method="DELETE" path=${path} query=${{ revoke: true }}
    question=${revoking} done=${leaveNode} />`;
  if (node.drain_reason !== null) {
    return html`
      <${Action} label="Undrain" icon="retry" path=${`${path}/undrain`} />
      <${Action} label="Evacuate" icon="copy" path=${`${path}/drain`} body=${{ evacuate: true }} question=${evacuating} />
      ${revoke}`;
  }
  const question = {
    title: `Drain ${node.name}?`,
    detail: "It will get no new work. The jobs on it will run to their end.",
    field: "Reason",
    verb: "Drain node",
  };
  return html`<${Action} label="Drain" icon="draining" path=${`${path}/drain`} question=${question} />${revoke}`;
}
