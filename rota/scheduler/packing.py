"""Which room, and which of its GPUs, a rank should take."""

from rota.projections.state import State
from rota.scheduler.fit import Device, Room, usable_gpus
from rota.schemas.experiment import Shape

Score = tuple[float, ...]
"""Lower is better."""


class Packing:
    def learn(self, state: State) -> bool:
        """Take in what has been submitted. True when earlier scores no longer hold."""
        return False

    def choose(self, room: Room, shape: Shape) -> tuple[Score, tuple[Device, ...]]:
        """For a room that the rank fits in."""
        return (room.gpu_millis, room.cpu_millis), tuple(usable_gpus(room, shape)[: shape.gpus])
