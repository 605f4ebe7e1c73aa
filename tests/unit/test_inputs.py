"""The order in which the leader processes the commands and reports that have arrived."""

from rota.schemas.base import codec
from rota.schemas.messages.commands import Command, Undrain
from rota.schemas.messages.reports import Tick
from rota.streams.health import Health
from rota.streams.kafka.signatures import sign_tick
from rota.streams.kafka.topics import COMMANDS, REPORTS
from rota.streams.leadership.inputs import Inputs
from tests.support.core import ADMIN


def test_commands_and_reports_alternate_and_each_keep_their_order():
    inputs = Inputs(Health(), "key")
    inputs.assign(True)
    ticks = [Tick(0, number) for number in range(4)]
    commands = [Command(id, "timeline", 0.0, ADMIN, Undrain("n")) for id in "ab"]
    for topic, messages in ((REPORTS, ticks), (COMMANDS, commands)):
        for message in messages:
            value = codec.encode(message)
            inputs.put(topic, value, 0.0, sign_tick("key", value))
    assert list(iter(inputs.take, None)) == [commands[0], ticks[0], commands[1], *ticks[1:]]
