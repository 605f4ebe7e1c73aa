"""A wrong experiment gets one sentence, with the file, the line and the fix."""

import re
from pathlib import Path

import pytest

from rota.specfile import Invalid, from_json
from rota.specfile.files import load_file, load_mapping

JOB = "jobs:\n  a:\n    command: x\n"


@pytest.fixture
def refusal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def refuse(text, *overrides, name="exp.yaml"):
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
        with pytest.raises(Invalid) as refused:
            load_file(Path(name), overrides)
        assert "\n" not in str(refused.value) and len(str(refused.value)) < 700
        return str(refused.value)

    return refuse


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("gpu: 2", "jobs.a.gpu: there is no such key; did you mean `gpus`?"),
        ("depends_on: b", "did you mean `needs`?"),
        ("project: p", "belongs at the top"),
        ("time_limit: 1:30", "1h30m, 2d or 1:30:00"),
        ("time_limit: soon", "1h30m, 2d or 1:30:00"),
        ("time_limit: 0", "longer than zero"),
        ("memory: 8", "has no unit"),
        ("cpus: 0", "from 0.001"),
        ("cpus: .nan", "not a number of CPUs"),
        ("gpus: 1.5", "a share of one device"),
        ("gpus: 4..2", "a range like 2..4"),
        ("ranks: 0", "from 1 to 4,096"),
        ("retries: -1", "not a whole number"),
        ("when: sucess", "did you mean `success`?"),
        ("stop_signal: HALT", "like TERM"),
        ("needs: b", "there is no job 'b'"),
        ("needs: a.3", "only for a whole grid"),
        ("needs: a", "cycle"),
        ("tasks: [y]", "both `command` and `tasks`"),
        ("max_parallel: 2", "without `grid` or `count`"),
        ("gpu_model: A100", "without `gpus`"),
        ("when: failure", "without `needs`"),
        ("warn_signal: USR1", "without `warn_before`"),
        ("mounts: [/a]", "without `image`"),
        ("mounts: [data]", "absolute paths"),
        ("ports: [web, WEB]", "differ only in case"),
        ("env: {A:1}", "a space after the colon"),
        ("env: [A=1]", "{NAME: value}"),
        ('env: {A: "\\0"}', "NUL"),
        ('env: {A: "\\ud800"}', "not valid YAML"),
        ("grid: {learning-rate: [1]}", "cannot name a variable"),
        ("grid: {a: []}", "no values"),
        ("grid: {a: 4..0}", "from low to high"),
        ("grid: {a: 0.1..0.5}", "whole numbers"),
        ("grid: {a: 0-4}", "like 0..4"),
        ("grid: {a: [1], b: [{a: 2}]}", "earlier axis"),
        ("grid: {a: {lines: missing.txt}}", "missing.txt: it cannot be read"),
        ("grid: {a: {line: in.txt}}", "did you mean `lines`?"),
        ("workdir: !!python/name:os.system x", "is not supported"),
        ("workdir: a: b", "put quotes"),
        ("ports: [${a}]", "put quotes"),
        ('workdir: "open', "close the quote"),
        ("workdir: a\0b", "control character"),
        ("workdir: *nowhere", "names no finished anchor"),
    ],
)
def test_a_bad_line_is_named(refusal, line, said):
    message = refusal(f"{JOB}    {line}\n")
    assert message.startswith("exp.yaml, line 4: ") and said in message, message


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "it is empty"),
        (f"```yaml\n{JOB}```", "remove the ``` lines"),
        ("name:\xa0a\n" + JOB, "non-breaking spaces"),
        ("- a", "a mapping is expected"),
        ("name: a", "there are no jobs"),
        ("job: {}", "line 1: job: .* `jobs`"),
        ("jobs:\n  a: {cpus: 1}", "line 2: jobs.a: .* nothing to run"),
        ("jobs:\n  a: echo hi", "line 2: .* {command: "),
        ("jobs:\n\ta: {command: x}", "line 2: .* not tabs"),
        ("jobs:\n  ../up: {command: x}", "line 2: .* cannot be a name"),
        ("jobs:\n  a.1: {command: x}", "line 2: .* one job of a grid"),
        (JOB + "    env: {A: 1}\n    env: {B: 1}", "'env' is given twice, on line 4 and on line 5"),
        (JOB + "    image: i\n    container: c", "line 5: .* both"),
        (JOB + "    warn_signal: HUP\n    warn_before: 1h\n    time_limit: 1m", "line 5: .* shorter than"),
        (
            JOB + "    needs: c\n  b: {command: x, needs: a}\n  c: {command: x, needs: b}",
            "a needs c needs b needs a",
        ),
        (JOB + "defaults:\n  memory: 1", "line 5: defaults.memory"),
        ("x-a: &a\n  memory: 1\n" + JOB + "    <<: *a", "line 2: jobs.a.memory"),
        (JOB + "code: nowhere", "line 4: code: .* not a folder"),
        (JOB + "sync: {folders: [../up]}", "line 4: sync.folders"),
        (JOB + "---\n" + JOB, "line 5: a second document"),
        (JOB.encode() + b"# caf\xe9", "line 4: this is not UTF-8"),
        (JOB.encode("utf-16"), "save it again as UTF-8"),
    ],
)
def test_a_bad_file_is_explained(refusal, text, said):
    assert re.search(said, message := refusal(text)), message


def test_json_files_get_lines_too(refusal):
    text = '{"jobs": {"a": {\n"command": "x",\n%s}}}'
    assert "line 3: jobs.a.gpu" in refusal(text % '"gpu": 1', name="exp.json")
    assert "on line 2 and on line 3" in refusal(text % '"command": "y"', name="exp.json")
    assert "line 3: this is not valid JSON" in refusal(text % '"a": "b" "c": 1', name="exp.json")


def test_a_bad_override_is_blamed_and_not_the_file(refusal):
    assert refusal(JOB, "a.memory=1").startswith("--set a.memory=1: jobs.a.memory: '1' has no unit")
    assert "did you mean `retries`?" in refusal(JOB, "retrys=1")
    assert "write it like" in refusal(JOB, "retries")


def test_each_limit(refusal):
    bomb = "x-0: &a0 [x, x]\n" + "".join(f"x-{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
    assert "aliases expand" in refusal(bomb)
    assert "nested more than 32" in refusal("[" * 100_000)
    assert "nested more than 32" in refusal('{"a":' * 100_000, name="exp.json")
    assert "larger than 32 MiB" in refusal(b"#" * (32 * 1024**2 + 1))
    assert "past 10,000,000 jobs" in refusal(JOB + "    grid: {a: 0..999999999, b: 0..999999999}")
    assert "longer than 128,000 bytes" in refusal(JOB + "    workdir: " + "x" * 128_001)
    jobs = ", ".join(f"j{n}" for n in range(1000))
    assert "copied into every job" in refusal(f"defaults: {{command: {'x' * 100_000}}}\njobs: {{{jobs}}}")


@pytest.mark.parametrize(
    ("job", "said"),
    [
        ('"pass_env": ["A"]', "only `rota submit` and the SDK"),
        ('"grid": {"a": {"lines": "in.txt"}}', "only `rota submit` and the SDK"),
        ('"command": "y"', "given twice"),
        ('"env": {"A": "\\ud800"}', "not UTF-8"),
        ('"env": {"A": null}', 'write "" for empty'),
        ('"cpus": NaN', "not a number of CPUs"),
    ],
)
def test_the_gateway_reads_nothing_of_its_own_machine_and_trusts_no_client(job, said):
    with pytest.raises(Invalid, match=said):
        from_json(f'{{"jobs": {{"a": {{"command": "x", {job}}}}}}}'.encode())


def test_python_objects_that_are_no_document():
    endless = {}
    endless["jobs"] = endless
    for mapping, said in [
        (endless, "nested"),
        ({"jobs": {"a": {"command": print}}}, "jobs.a.command: a builtin"),
    ]:
        with pytest.raises(Invalid, match=said):
            load_mapping(mapping)
