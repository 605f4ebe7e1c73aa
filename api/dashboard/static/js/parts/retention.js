// When the outputs of an experiment or a job expire, and the button that pins them.

import { useCurrent } from "../feeds/events.js";
import { dateTime, duration, plural, UNKNOWN } from "../format.js";
import { pathOf } from "../http.js";
import { refLink } from "../route.js";
import { owns } from "../session.js";
import { html } from "../ui.js";
import { Action } from "./actions.js";

const TYPES = "outputs.pinned,outputs.unpinned,outputs.expired";

function expiry({ keep, expires_at: expiresAt }) {
  if (expiresAt) return `Expire ${dateTime(expiresAt)}`;
  return keep === null ? "Kept until removed" : `Expire ${duration(keep)} after the experiment ends`;
}

/** `subject` is the reference of the experiment, or of one of its jobs. */
export function Retention({ experiment, subject }) {
  const [ref, path] = [String(subject), `${pathOf(subject)}/keep`];
  const { data } = useCurrent(path, { ref: experiment.id, type: TYPES }, experiment.ended_at);
  if (!data) return UNKNOWN;
  if (data.expired_at) return `Expired ${dateTime(data.expired_at)}`;
  const wider = data.pins.find((pin) => ref.startsWith(`${pin}/`) || ref.startsWith(`${pin}.`));
  if (wider) return html`Pinned with <a href=${refLink(wider)}>${wider}</a>`;
  const pinned = data.pins.includes(ref);
  const button = pinned
    ? html`<${Action} key="unpin" label="Unpin" icon="pin" method="DELETE" path=${path} />`
    : html`<${Action} key="pin" label="Pin" icon="pin" path=${path} />`;
  const parts = !pinned && data.pins.length > 0 && `, but for ${plural(data.pins.length, "pin")}`;
  return html`<span class="retention"><span>${pinned ? "Pinned" : expiry(data)}${data.keep !== null && parts}</span>${owns(experiment) && button}</span>`;
}
