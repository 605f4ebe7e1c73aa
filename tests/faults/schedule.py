"""Which faults happen, and when. Several tracks run in parallel, and each injects one fault at a time."""

import contextlib
import math
import random
import threading
import time
from collections import Counter

# Of 400 faults, how many are of each kind. The shares make all tracks last about equally long.
_SERVERS = {
    "kill_leader": 10,
    "stop_leader": 8,
    "pause_leader": 6,
    "cut_off_leader": 3,
    "rebalance_repeatedly": 3,
    "two_leaders": 4,
    "poison_input": 5,
    "damage_snapshots": 3,
    "malformed_records": 4,
    "kill_broker": 4,
    "fill_broker_disk": 2,
    "kill_all_brokers": 2,
    # This node fault is in the servers' track because each new leader restarts the node's lease, so no failover
    # may happen during it.
    "cut_off_node_past_its_lease": 4,
}
_GATEWAYS = {"kill_gateway": 44, "delete_database": 8, "race_cancels": 40}
_NODES = {
    "kill_agent": 94,
    "kill_keeper": 36,
    "cut_off_node_briefly": 47,
    "wipe_agent_folder": 21,
    "clone_agent_folder": 26,
    "fill_disk": 26,
}
_SHARES = _SERVERS | _GATEWAYS | _NODES
KINDS = tuple(_SHARES)
NODE_TRACKS = 3
MAX_MISFIRES = 3


class Schedule:
    """The faults of one run.

    The seed fixes each track's faults and random choices, but not how tracks interleave.
    """

    def __init__(self, faults, seed, count, only=None):
        self.fired = Counter()
        self.misfires = []
        self._faults = faults
        self._seed = seed
        self._locks = {agent.name: threading.Lock() for agent in faults.cluster.agents}
        kinds = only or KINDS
        scale = count / sum(_SHARES[kind] for kind in kinds)
        deck = [kind for kind in kinds for _ in range(math.ceil(_SHARES[kind] * scale - 1e-9))]
        random.Random(seed).shuffle(deck)
        servers, gateways, nodes = (
            [kind for kind in deck if kind in track] for track in (_SERVERS, _GATEWAYS, _NODES)
        )
        self._tracks = [servers, gateways, *(nodes[track::NODE_TRACKS] for track in range(NODE_TRACKS))]

    def run(self, duration_s):
        """Inject the faults. One that has no effect fails the run, which still goes on until `MAX_MISFIRES`."""
        threads = [
            threading.Thread(target=self._run_track, args=(track, duration_s))
            for track in range(len(self._tracks))
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    def _run_track(self, track, duration_s):
        began, kinds = time.monotonic(), self._tracks[track]
        for number, kind in enumerate(kinds):
            rng = random.Random(f"{self._seed}/{track}/{number}")
            due = began + duration_s * (number + rng.random() / 2) / len(kinds)
            time.sleep(max(rng.uniform(0.5, 1.5), due - time.monotonic()))
            if len(self.misfires) >= MAX_MISFIRES:
                return
            if kind in _SERVERS:
                self._faults.wait_for_overdue_nodes()
            with self._target(kind, rng) as target:
                name = " ".join([time.strftime("%T"), kind, *(agent.name for agent in target)])
                started = time.monotonic()
                try:
                    getattr(self._faults, kind)(rng, *target)
                except Exception as error:
                    self.misfires.append(f"{name}: {error!r}")
                    print(self.misfires[-1], flush=True)
                else:
                    self.fired[kind] += 1
                    print(f"{name} ({time.monotonic() - started:.0f} s)", flush=True)

    @contextlib.contextmanager
    def _target(self, kind, rng):
        """Lock and yield a node that no other fault is using, if this kind of fault needs one."""
        if kind not in _NODES and kind != "cut_off_node_past_its_lease":
            yield ()
            return
        agents = rng.sample(self._faults.cluster.agents, len(self._locks))
        agent = next(agent for agent in agents if self._locks[agent.name].acquire(blocking=False))
        try:
            yield (agent,)
        finally:
            self._locks[agent.name].release()
