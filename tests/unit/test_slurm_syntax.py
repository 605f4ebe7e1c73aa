"""Slurm's notations, as the commands read and write them."""

import io
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rota.slurm.errors import SlurmError
from rota.slurm.submission import options, script
from rota.slurm.submission.convert import convert
from rota.slurm.syntax import hostlists, job_ids, values
from rota.specfile.files import load_mapping

PARSER = options.parser("sbatch", "")
SCRIPT = "#!/bin/bash\n#SBATCH --job-name=café  # a name\n#SBATCH -N 2\necho hi\n"


@given(st.lists(st.from_regex(r"(n|gpu-|a1b)?[0-9]{0,3}x?", fullmatch=True).filter(bool), max_size=12))
def test_a_host_list_expands_to_the_names_that_it_was_made_from(names):
    assert hostlists.expand(hostlists.compress(names)) == names


@pytest.mark.parametrize("text", ["n[1-", "n[3-1]", "n[a]", "n[0-999999999]", "a[1-999]b[1-999]"])
def test_a_bad_or_huge_host_list_is_refused(text):
    with pytest.raises(SlurmError, match="ostlist"):
        hostlists.expand(text)


@given(st.integers(1, 9_999_999), st.integers(0, job_ids.MAX_ARRAY_SIZE - 1))
def test_a_raw_id_names_its_task(experiment, task):
    id = job_ids.JobId(str(job_ids.raw_id(experiment, task)))
    assert (id.experiment, id.tasks) == (experiment, {task})


@pytest.mark.parametrize("text", ["", "1-", "0-4000001", "1-3:0", "1%x", "0-4000000,0-4000000"])
def test_a_bad_or_huge_array_is_refused(text):
    with pytest.raises(SlurmError, match="Invalid job array"):
        job_ids.parse_array(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("16:00", "2030-01-31T16:00"),
        ("9:30am", "2030-02-01T09:30"),
        ("midnight", "2030-02-01T00:00"),
        ("now+90minutes", "2030-01-31T13:30"),
        ("now+60", "2030-01-31T12:01"),
        ("02/03/31-04:05", "2031-02-03T04:05"),
        ("4pm", "2030-01-31T16:00"),
        ("2030-3-1T04:05:06", "2030-03-01T04:05:06"),
        ("2030-03-01", "2030-03-01T00:00"),
    ],
)
def test_instants(text, expected):
    noon = datetime(2030, 1, 31, 12).timestamp()
    assert values.instant("begin", text, noon, is_future=True) == datetime.fromisoformat(expected).timestamp()


@pytest.mark.parametrize(
    "data",
    [
        SCRIPT.replace("\n", "\r\n").encode("utf-8-sig"),
        SCRIPT.replace("\n", "\r").encode(),
        SCRIPT.encode("utf-16"),
        SCRIPT.replace("-N 2", "-N\xa02").encode(),
    ],
)
def test_a_script_is_read_however_it_was_saved(data):
    text = script.read(io.BytesIO(data))
    assert script.directives(text, PARSER) == {"job-name": "café", "nodes": "2"}
    assert text.endswith("\necho hi\n")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("\u2013-time=5", "plain hyphens"),
        ('-J "open', "line 2"),
        ("hetjob", "heterogeneous"),
        ("--tme=5", "--tme"),
    ],
)
def test_a_bad_directive_is_named(line, cause):
    with pytest.raises(SlurmError, match=cause):
        script.directives(f"#!/bin/sh\n#SBATCH {line}\n", PARSER)


def test_convert_carries_the_directives_over_and_drops_srun():
    directives = "-N2 --ntasks-per-node=4 --gres=gpu:a100:4 -c8 --mem=64G -t 1-0 --signal=USR1@90"
    directives += " -A vision -d afterany:7"
    body = 'exec srun --cpu-bind=none \\\n  -u python train.py --name "a b" $SLURM_JOB_NODELIST\n'
    document, warnings = convert(f"#!/bin/bash -l\n#SBATCH {directives}\n{body}", "train")
    spec = load_mapping(document).spec
    group = spec.groups["main"]
    assert (spec.name, spec.project, group.after_conditions) == ("train", "vision", {"7": "always"})
    shape, launch = group.shape, group.launch
    assert (shape.ranks, shape.cpu_millis, shape.gpus, shape.memory_bytes) == (8, 8000, 1, 16 << 30)
    assert (launch.shell, launch.time_limit, launch.warn_signal) == ("/bin/bash -l", 86_400, "USR1")
    assert launch.tasks[0].command == 'exec python train.py --name "a b" $SLURM_JOB_NODELIST\n'
    assert any("still uses SLURM_JOB_NODELIST" in warning for warning in warnings)


def test_the_usual_raw_id_fits_in_32_bits():
    assert job_ids.raw_id(300_000, 9_999) < 2**32
    assert job_ids.JobId(str(job_ids.raw_id(430, 7))).tasks == {7}


@pytest.mark.parametrize(
    "line",
    [
        "srun -n1 --exclusive work $i &",
        "srun $OPTIONS work",
        "srun --export=ALL,A=1 work",
        "srun -o log work",
    ],
)
def test_convert_leaves_a_step_that_a_gang_cannot_stand_for(line):
    document, warnings = convert(f"#!/bin/bash\n#SBATCH -n3\nsrun prepare\n{line}\n", "farm")
    assert document["jobs"]["main"] == {"cpus": 3, "command": f"srun prepare\n{line}\n"}
    assert any("still uses srun" in warning for warning in warnings)
