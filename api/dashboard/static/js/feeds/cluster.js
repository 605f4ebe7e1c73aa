// The cluster: a snapshot and then its changes, or one past instant.

import { get } from "../http.js";
import { listen } from "../socket.js";
import { persist, throttled, useFeed } from "./feed.js";

/** A cluster with more nodes is redrawn only every `LARGE_GAP_MS`, so that scrolling stays smooth. */
const LARGE_NODES = 100;
const LARGE_GAP_MS = 2000;

/** A key that sorts `node2` before `node10`. Creating an `Intl.Collator` would slow each page load more. */
const sortKey = (name) => name.toLowerCase().replace(/\d+/g, (digits) => digits.padStart(20, "0"));

function sorted(nodes) {
  const keyed = nodes.map((node) => ({ key: sortKey(node.name), node }));
  return keyed.sort((a, b) => (a.key < b.key ? -1 : a.key > b.key ? 1 : 0)).map(({ node }) => node);
}

export const isUnfinished = ({ state }) => state === "queued" || state === "running";

/** An experiment's state, or "paused" if some jobs are, and no other can go on. The API has no such state. */
export function stateOf({ state, counts }) {
  return counts.paused && !(counts.queued || counts.starting || counts.running || counts.stopping) ? "paused" : state;
}

/** Expands the GPUs of a node from the `brief` socket, which sends them as arrays, into objects. */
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

/** The experiments with the changed ones merged in, newest first. */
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

/** The cluster and its unfinished experiments. With `node`, that node in full; otherwise all nodes in brief. */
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

/** Calls `onMessage` with every message of the cluster's socket, which is asked to leave out the nodes. */
export function listenToQueue(onMessage) {
  return listen("cluster", { query: () => ({ nodes: false }), onMessage });
}
