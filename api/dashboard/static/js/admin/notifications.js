// The notification channels and how delivery to each goes, what each is told of the cluster, and the user's default.

import { useCurrent } from "../feeds/events.js";
import { clockTime, number, plain } from "../format.js";
import { send } from "../http.js";
import { Action } from "../parts/actions.js";
import { Select } from "../parts/fields.js";
import { Card, Empty, Pending } from "../parts/layout.js";
import { tell } from "../parts/notices.js";
import { State } from "../parts/state.js";
import { Table } from "../parts/table.js";
import { isAdmin, maySubmit } from "../session.js";
import { html, useState } from "../ui.js";

const CLUSTER_EVENTS = { node_lost: "A node is lost", gpu_unhealthy: "A GPU is unhealthy", node_broken: "A node looks broken", disk_full: "A disk is full", problem: "A problem lasts", seal: "The journal is sealed" };
const OWN_EVENTS = { end: "It ends", success: "It succeeds", failure: "It fails", start: "It starts", idle: "Its GPUs are idle", deadline: "Its deadline passes" };

const pathOf = ({ name }) => `channels/${encodeURIComponent(name)}`;
const stateOf = ({ error, service }) => (error ? "failing" : service ? "no failure" : "not set up here");

function delivery(channel) {
  const { error, service } = channel;
  return html`<${State} state=${error ? "failed" : service ? "ready" : "drained"}>${stateOf(channel)}<//><span class="quiet" title=${error}>${plain(error ?? "")}</span>`;
}

const count = (label, key) => ({ label, px: 72, right: true, wide: true, cell: (channel) => number(channel[key]), value: (channel) => channel[key] });

/** Tick boxes for events, and a button that sends `request(events)`. */
function Choice({ legend, events, initial, request, children }) {
  const [on, setOn] = useState(initial);

  async function onSubmit(event) {
    event.preventDefault();
    const { method, path, body } = request(on);
    await send(method, path, { body }).then(async (response) => tell((await response.json()).message), ({ message }) => tell(message, "bad"));
  }

  return html`<form class="toolbar outcome" aria-label=${legend} onSubmit=${onSubmit}>
    <b>${legend}</b>
    ${children}
    ${Object.entries(events).map(([name, words]) => html`<label class="option">
      <input type="checkbox" checked=${on.includes(name)} onChange=${({ target }) => setOn(target.checked ? [...on, name] : on.filter((each) => each !== name))} />${words}
    </label>`)}
    <button class="push">Save</button>
  </form>`;
}

function OwnDefault({ channels, chosen }) {
  const [channel, setChannel] = useState(chosen?.channel ?? "");
  const request = (on) => ({ method: channel ? "PUT" : "DELETE", path: "notifications/default", body: { channel, on } });
  return html`<${Card} title="Your experiments" hint="For those that have no notify key" flush>
    <${Choice} legend="Tell me" events=${channel ? OWN_EVENTS : {}} initial=${chosen?.on ?? ["end"]} request=${request}>
      <${Select} label="Channel" value=${channel} onChange=${setChannel} options=${[["", "Nowhere"], ...channels.map(({ name }) => [name, `On ${name}`])]} />
    <//>
  <//>`;
}

export function Notifications() {
  const { data, problem } = useCurrent("notifications", { type: "notification" });
  if (!data) return html`<${Pending} problem=${problem} />`;
  const { channels } = data;
  const columns = [
    { label: "Channel", px: 90, grow: 1, cell: ({ name }) => html`<span class="name">${name}</span>`, value: ({ name }) => name },
    { label: "Service", px: 90, grow: 1, wide: true, cell: ({ service }) => html`<span>${service}</span>`, value: ({ service }) => service },
    { label: "Delivery", px: 130, grow: 3, cell: delivery, value: (channel) => channel.error ?? stateOf(channel) },
    count("Waiting", "waiting"),
    count("Sent", "sent"),
    count("Dropped", "dropped"),
    { label: "Last sent", px: 130, right: true, wide: true, cell: ({ last_sent_at: at }) => clockTime(at), value: ({ last_sent_at: at }) => at },
    maySubmit() && { label: "", px: 64, right: true, cell: (channel) => html`<${Action} label="Test" name=${`Test ${channel.name}`} path=${`${pathOf(channel)}/test`} />` },
  ];
  const empty = html`<${Empty} title="No channel is set up">An admin names each channel, and its URL, in the gateway's settings.<//>`;
  return html`
    <${Card} title="Channels" flush><${Table} label="Channels" noun="channel" columns=${columns} items=${channels} empty=${empty} /><//>
    ${channels.length > 0 && maySubmit() && html`<${OwnDefault} key=${JSON.stringify(data.default)} channels=${channels} chosen=${data.default} />`}
    ${channels.length > 0 && isAdmin() && html`<${Card} title="The cluster" flush>
      ${channels.map((channel) => html`<${Choice} key=${`${channel.name} ${channel.subscribed}`} legend=${`Tell ${channel.name}`} events=${CLUSTER_EVENTS}
        initial=${channel.subscribed} request=${(on) => ({ method: "PUT", path: `${pathOf(channel)}/subscription`, body: { on } })} />`)}
    <//>`}`;
}
