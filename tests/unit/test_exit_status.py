"""The exit status that each error gives the CLI."""

import pytest

from rota.agents.errors import AgentError
from rota.api.problems import CannotStart, Problem
from rota.cli.errors import explain
from rota.config.load import SettingsError
from rota.fs.tarball import PackingError
from rota.local.errors import LocalError
from rota.projections.journal import DamagedJournal
from rota.sdk.errors import Refused, RotaError, Unreachable, WaitTimeout
from rota.specfile.document import Invalid
from rota.streams.journal.writer import Deposed
from rota.streams.kafka.errors import KafkaProblem, KafkaUnreachable
from rota.streams.watchdog import ProcessorFailed

STATUSES = {
    1: [Deposed, ProcessorFailed, DamagedJournal],
    2: [RotaError, Refused, Invalid, SettingsError, LocalError, AgentError, CannotStart, PackingError],
    3: [Unreachable, KafkaProblem, KafkaUnreachable],
    124: [WaitTimeout],
}


@pytest.mark.parametrize(
    ("kind", "status"), [(kind, status) for status, kinds in STATUSES.items() for kind in kinds]
)
def test_an_error_ends_the_command_with_its_message_and_status(kind, status):
    error = kind("The cause")
    failure = explain(error, "run")
    assert (str(failure), failure.status) == (str(error), status)


def test_an_http_status_is_not_taken_for_the_exit_status():
    assert explain(Problem(404, "Not here."), "run").status == 2


def test_a_bug_keeps_its_traceback_even_if_it_has_an_exit_status():
    class Foreign(Exception):
        exit_status = 7

    assert explain(Foreign(), "run") is None
