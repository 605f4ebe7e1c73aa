"""Which faults happen, and when. Each lane injects one at a time, and the lanes overlap."""

import contextlib
import math
import random
import threading
import time
from collections import Counter

# Of 200 faults, how many are of each kind.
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
    "kill_broker": 6,
    "kill_all_brokers": 2,
    # Here because each claim starts a node's silence again, so the leader must be left alone meanwhile.
    "cut_off_node_past_its_lease": 4,
}
_FRONT = {"kill_gateway": 22, "delete_database": 4, "race_cancels": 20}
_NODES = {
    "kill_agent": 36,
    "kill_keeper": 14,
    "cut_off_node_briefly": 18,
    "wipe_agent_folder": 8,
    "clone_agent_folder": 10,
    "fill_disk": 10,
}
_SHARES = _SERVERS | _FRONT | _NODES
KINDS = tuple(_SHARES)
MAX_MISFIRES = 3


class Schedule:
    """The seed fixes each lane's faults and their dice. How the lanes interleave is up to the machine."""

    def __init__(self, faults, seed, count, only=None):
        self.fired = Counter()
        self.misfires = []
        self._faults = faults
        self._seed = seed
        self._locks = {agent.name: threading.Lock() for agent in faults.site.agents}
        kinds = only or KINDS
        scale = count / sum(_SHARES[kind] for kind in kinds)
        deck = [kind for kind in kinds for _ in range(math.ceil(_SHARES[kind] * scale - 1e-9))]
        random.Random(seed).shuffle(deck)
        servers, front, nodes = (
            [kind for kind in deck if kind in job_class] for job_class in (_SERVERS, _FRONT, _NODES)
        )
        self._lanes = [servers, front, nodes[0::2], nodes[1::2]]

    def run(self, duration_s):
        """A fault that does not fire fails the run, which goes on until a few have not."""
        threads = [
            threading.Thread(target=self._run_lane, args=(job_class, duration_s))
            for job_class in range(len(self._lanes))
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    def _run_lane(self, job_class, duration_s):
        began, kinds = time.monotonic(), self._lanes[job_class]
        for number, kind in enumerate(kinds):
            dice = random.Random(f"{self._seed}/{job_class}/{number}")
            due = began + duration_s * (number + dice.random() / 2) / len(kinds)
            time.sleep(max(dice.uniform(0.5, 1.5), due - time.monotonic()))
            if len(self.misfires) >= MAX_MISFIRES:
                return
            with self._target(kind, dice) as target:
                name = " ".join([time.strftime("%T"), kind, *(agent.name for agent in target)])
                started = time.monotonic()
                try:
                    getattr(self._faults, kind)(dice, *target)
                except Exception as error:
                    self.misfires.append(f"{name}: {error!r}")
                    print(self.misfires[-1], flush=True)
                else:
                    self.fired[kind] += 1
                    print(f"{name} ({time.monotonic() - started:.0f} s)", flush=True)

    @contextlib.contextmanager
    def _target(self, kind, dice):
        """A node that no other fault is working on, if this kind needs one."""
        if kind not in _NODES and kind != "cut_off_node_past_its_lease":
            yield ()
            return
        agents = dice.sample(self._faults.site.agents, len(self._locks))
        agent = next(agent for agent in agents if self._locks[agent.name].acquire(blocking=False))
        try:
            yield (agent,)
        finally:
            self._locks[agent.name].release()
