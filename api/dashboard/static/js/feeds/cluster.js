// The cluster: a snapshot and then its changes, or one past instant.

import { get } from "../http.js";
import { listen } from "../socket.js";
import { persist, throttled, useFeed } from "./feed.js";

/** Redrawing a larger cluster at every message would take frames from scrolling. */
const LARGE_NODES = 100;
const LARGE_GAP_MS = 2000;

/** With numbers by their value. Starting an `Intl.Collator` would cost each page more than this does. */
const sortKey = (name) => name.toLowerCase().replace(/\d+/g, (digits) => digits.padStart(20, "0"));

function sorted(nodes) {
  const keyed = nodes.map((node) => ({ key: sortKey(node.name), node }));
  return keyed.sort((a, b) => (a.key < b.key ? -1 : a.key > b.key ? 1 : 0)).map(({ node }) => node);
}

export const isUnfinished = ({ state }) => state === "queued" || state === "running";

/** A brief node's GPUs come as rows. */
function unpack(node) {
  node.gpus = node.gpus.map(([index, model, healthy, taken, free, idle_seconds, load]) => (
    { index, model, healthy, taken, free, idle_seconds, reading: load && { utilization: load[0], memory_bytes: load[1], memory_total_bytes: load[2] } }));
}

function withNodes(nodes, changed, removed) {
  if (!changed.length && !removed.length) return nodes;
  const fresh = new Map(changed.map((node) => [node.name, node]));
  const kept = nodes.filter(({ name }) => !removed.includes(name)).map((node) => {
    const next = fresh.get(node.name) ?? node;
    fresh.delete(node.name);
    return next;
  });
  return fresh.size ? sorted([...kept, ...fresh.values()]) : kept;
}

/** Newest first. */
export function withExperiments(experiments, changed) {
  const all = new Map([...experiments, ...changed].map((each) => [each.id, each]));
  return [...all.values()].sort((a, b) => b.id - a.id);
}

function fold(cluster, message) {
  if (message.type === "snapshot") {
    const experiments = withExperiments([], message.experiments).filter(isUnfinished);
    return { ...message.cluster, nodes: sorted(message.cluster.nodes), experiments };
  }
  const nodes = withNodes(cluster.nodes, message.nodes, message.removed_nodes);
  const experiments = withExperiments(cluster.experiments, message.experiments).filter(isUnfinished);
  return { ...cluster, ...message, nodes, experiments };
}

async function past(at, signal) {
  const [cluster, running, queued] = await Promise.all([
    get("cluster", { at }, signal),
    get("experiments", { at, state: "running" }, signal),
    get("experiments", { at, state: "queued" }, signal),
  ]);
  return fold(null, { type: "snapshot", cluster, experiments: [...running, ...queued] });
}

/** With its unfinished experiments. `node` gives that one in full; without it, all are brief. */
export function useCluster(at, node) {
  return useFeed((feed) => {
    if (at) return void persist(async () => feed.publish(await past(at, feed.signal)), feed);
    let cluster;
    const publish = () => feed.publish(cluster);
    const publishCalmly = throttled(publish, LARGE_GAP_MS, feed.signal);
    const onMessage = (message) => {
      if (!node) (message.cluster ?? message).nodes.forEach(unpack);
      cluster = fold(cluster, message);
      (cluster.nodes.length > LARGE_NODES ? publishCalmly : publish)();
    };
    return listen("cluster", { query: () => ({ node, brief: !node }), onMessage, onProblem: feed.fail });
  }, [at, node]);
}

/** Every message of the cluster's socket, without the nodes. */
export function listenToQueue(onMessage) {
  return listen("cluster", { query: () => ({ nodes: false }), onMessage });
}
