"""A seal holds for exactly the history that it was taken of, however that is cut into records."""

import hashlib
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from click.testing import CliRunner

from rota.cli import errors
from rota.cli.reports.events import audit as audit_command
from rota.local.backup_audit import audit_backup
from rota.local.errors import LocalError
from rota.projections.audit import audit
from rota.projections.journal import Acceptor, DamagedJournal
from rota.schemas.base import codec
from rota.schemas.base.seals import Seal
from rota.schemas.journal import records
from rota.schemas.messages import commands, parts
from tests.support import proof_history
from tests.support.core import Core

GOLDEN = Path(__file__).parents[1] / "golden/backup-v1.zip"
GOLDEN_SEAL = "seal1-80-e175a38fe942623a67630e66e0970dbf85f037c8-169c"
"""Whoever kept this seal relies on every later release to compute the same."""
CLAIM = codec.encode(records.Claim("test", 1.0))


def history():
    """The stored facts of a job, and of three refused commands, which can be in any order."""
    core = Core()
    core.add_node("n1")
    core.submit({"main": {"env": {"TEXT": "é" * 300}}})
    for number in (7, 8, 9):
        core.act(commands.Cancel, number)
    core.end("1/main")
    return core, [codec.encode(fact) for fact in core.facts]


def journal_of(facts, size=1000):
    journal = [CLAIM]
    for start in range(0, len(facts), size):
        journal += records.pack_stored(0, len(journal), facts[start : start + size])
    return journal


def audited(journal, seal=None, **options):
    def read():
        acceptor = Acceptor()
        return (acceptor.read_stored(offset, value) for offset, value in enumerate(journal))

    return audit(read, seal and Seal.parse(seal), **options)


def refusal(facts):
    return next(index for index, fact in enumerate(facts) if b'"not_found"' in fact)


def change(facts, at):
    facts[at] = facts[at].replace(b'"actor":"root"', b'"actor":"toor"')


def drop(facts, at):
    del facts[at]
    facts.append(facts[-1].replace(b"experiment.ended.v1", b"experiment.archived.v1"))  # as long as before


def reorder(facts, at):
    facts[at], facts[at + 1] = facts[at + 1], facts[at]


def insert(facts, at):
    facts.insert(at, facts[at].replace(b'"command":"command-', b'"command":"another-'))


@pytest.mark.parametrize("tamper", [change, drop, reorder, insert])
def test_a_history_that_is_altered_and_still_replays_breaks_the_seal(tamper):
    _, facts = history()
    at, altered = refusal(facts), list(facts)
    before, seal = audited(journal_of(facts[:at])).seal, audited(journal_of(facts)).seal
    tamper(altered, at)
    assert len(altered) >= len(facts) and audited(journal_of(altered)).violations == []
    found = audited(journal_of(altered), seal)
    assert found.seal_holds is False and "not those that were sealed" in found.violations[0]
    assert audited(journal_of(altered), before).seal_holds


def test_a_seal_holds_for_a_history_that_goes_on_and_not_for_one_cut_short():
    _, facts = history()
    for position in range(1, len(facts) + 1):
        seal = audited(journal_of(facts[:position])).seal
        assert Seal.parse(seal).position == position
        found = audited(journal_of(facts, 5), seal)
        assert (found.seal_holds, found.violations) == (True, [])
    assert f"has only {len(facts) - 1}" in audited(journal_of(facts[:-1]), seal).violations[-1]


def test_batches_parts_epochs_and_records_that_do_not_count_leave_the_seal_alone(monkeypatch):
    _, facts = history()
    seal = audited(journal_of(facts)).seal
    assert audited(journal_of(facts, 1)).seal == seal
    first, rest = records.pack_stored(0, 1, facts[:3]), records.pack_stored(4, 1, facts[3:])
    fenced = records.pack_stored(0, 2, facts[:1])
    assert audited([CLAIM, *first, *first, b"not Rota's", CLAIM, *fenced, *rest, *rest]).seal == seal
    monkeypatch.setattr(parts, "MAX_RECORD_BYTES", 100)
    monkeypatch.setattr(parts, "_PART_BYTES", 37)
    assert len(split := journal_of(facts)) > 50 and audited(split).seal == seal


def test_the_seal_covers_bytes_that_this_release_would_not_write():
    core, facts = history()
    later = [facts[0][:-1] + b',"from_a_later_release":1}', *facts[1:]]
    earlier = [facts[0][:-1] + b',"restored":false}', *facts[1:]]
    seals = [audited(journal_of(each)) for each in (facts, later, earlier)]
    assert all(not each.violations for each in seals) and len({each.seal for each in seals}) == 3
    assert records.pack_stored(3, 4, facts) == records.pack(3, 4, core.facts)


def test_white_space_within_a_stored_fact_never_makes_two_lines():
    fact = b'{"type":"timeline.started.v1",\n"at":1,"timeline":"t"}'
    acceptor = Acceptor()
    acceptor.read(0, CLAIM)
    assert acceptor.read_stored(1, records.pack_stored(0, 1, [fact])[0]) == (
        fact.replace(b"\n", b" ") + b"\n",
        1,
    )


def test_a_damaged_record_is_reported_even_if_it_is_fenced_and_no_seal_is_given_out():
    _, facts = history()
    seal, unknown = audited(journal_of(facts)).seal, b'{"type":"unheard.of.v1","at":1}'
    for damaged in (records.pack_stored(0, 2, [unknown]), records.pack_stored(99, 1, [unknown])):
        with pytest.raises(DamagedJournal):
            Acceptor(2, 0, 1).read(2, damaged[0])
        found = audited(journal_of(facts) + damaged, seal)
        assert "newer release" in found.violations[0] and (found.seal, found.seal_holds) == (None, True)


@pytest.mark.parametrize("is_expected", [True, False])
def test_the_audit_checks_each_published_seal(is_expected):
    core, early = history()
    proof_history.add(core)
    expected = [len(early), len(core.facts)] if is_expected else []
    proof_history.add(core)
    facts = [codec.encode(fact) for fact in core.facts]
    found = audited(journal_of(facts), expected=expected)
    assert (found.published_seals, found.violations) == (2, [])
    change(facts, refusal(facts))
    first, second = audited(journal_of(facts), expected=expected).violations
    assert (
        first
        == f"Fact {len(early) + 1} published a seal of the first {len(early)} facts, which no longer holds."
    )
    assert second.startswith(f"Fact {len(early) + 3} ")


def test_the_scheduler_publishes_only_a_whole_seal_of_facts_that_exist():
    core = Core()
    for text in (GOLDEN_SEAL, GOLDEN_SEAL[:-1]):
        assert core.command(commands.PublishSeal(text)).status == "invalid"


def test_every_slip_of_one_character_is_told_from_a_mismatch():
    slips = {GOLDEN_SEAL[:at] + GOLDEN_SEAL[at + 1 :] for at in range(len(GOLDEN_SEAL))}
    for at, character in enumerate(GOLDEN_SEAL):
        slips |= {GOLDEN_SEAL[:at] + other + GOLDEN_SEAL[at + 1 :] for other in "0123456789abcdef"}
        slips.add(GOLDEN_SEAL[:at] + GOLDEN_SEAL[at + 1 : at + 2] + character + GOLDEN_SEAL[at + 2 :])
    for slip in slips - {GOLDEN_SEAL} | {"", "seal1-0-" + GOLDEN_SEAL[9:]}:
        with pytest.raises(ValueError, match=r"mistyped|not a seal|newer release"):
            Seal.parse(slip)
    assert str(Seal.parse(f" {GOLDEN_SEAL.upper()}\n")) == GOLDEN_SEAL


def test_the_first_releases_backup_has_its_seal_which_is_a_plain_hash_of_its_lines():
    found = audit_backup(GOLDEN, Seal.parse(GOLDEN_SEAL))
    assert (found.seal, found.seal_holds, found.violations) == (GOLDEN_SEAL, True, [])
    with zipfile.ZipFile(GOLDEN) as archive:
        assert hashlib.sha256(archive.read("facts.jsonl")).hexdigest()[:40] == GOLDEN_SEAL.split("-")[2]


def rewritten(path, change):
    with zipfile.ZipFile(GOLDEN) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            target.writestr(name, change(name, source.read(name)))
    return path


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda name, data: data + b"x" * name.startswith("blobs"), "has been altered"),
        (
            lambda name, data: data[: data.rfind(b'{"type"')] if name.endswith("l") else data,
            "manifest lists 80",
        ),
        (lambda name, data: data.replace(b"job.ended.v1", b"job.ended.v9"), "newer release"),
        (lambda name, data: b"" if name.endswith("l") else data, "no facts"),
    ],
    ids=["altered blob", "missing fact", "unknown fact", "no facts"],
)
def test_damage_within_a_backup_is_a_violation(tmp_path, change, words):
    assert words in audit_backup(rewritten(tmp_path / "backup.zip", change)).violations[0]


def test_the_exit_status_tells_a_mismatch_from_a_typing_error_and_from_a_wrong_file(tmp_path):
    def run(backup, seal):
        return CliRunner().invoke(audit_command, ["--backup", str(backup), "--seal", seal])

    assert run(GOLDEN, GOLDEN_SEAL).exit_code == 0
    other = run(GOLDEN, str(Seal(80, "0" * 40)))
    assert (
        other.exit_code == errors.FAILED and "does not hold" in other.output and "Seal:" not in other.output
    )
    for slip in (GOLDEN_SEAL.replace("e175", "e157"), ""):
        assert run(GOLDEN, slip).exception.status == errors.BAD_INPUT
    (tmp_path / "notes.txt").write_text("no backup")
    assert isinstance(run(tmp_path / "notes.txt", GOLDEN_SEAL).exception, LocalError)


def test_a_backup_is_audited_with_no_cluster_and_none_of_the_servers_libraries(tmp_path):
    absent = (
        "confluent_kafka",
        "aiokafka",
        "faust",
        "fsspec",
        "starlette",
        "cryptography",
        "psutil",
        "filelock",
    )
    program = (
        f"import sys; sys.modules.update(dict.fromkeys({absent})); from rota.cli.main import main; main()"
    )
    command = [sys.executable, "-c", program, "audit", "--backup", GOLDEN, "--seal", GOLDEN_SEAL, "--json"]
    done = subprocess.run(command, env={"ROTA_HOME": str(tmp_path / "none")}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["seal_holds"] and not list(tmp_path.iterdir())
