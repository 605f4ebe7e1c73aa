"""Jobs that write outputs, read them on other nodes, keep checkpoints or are trials. Each logs what it found."""

import msgspec

from tests.faults.cluster import NODES

NOTES_VARIABLE = "CHAOS_NOTES"
TRANSFER_SHARE = 0.15
TRAINING_SHARE = 0.08
SEARCH_SHARE = 0.06
CHECKPOINT_BYTES = 1 << 16

# These scripts run between a job's `start` and `end` events. Any write may hit a full disk, which fails the
# attempt.
_FUNCTIONS = """
note() {
    local who="$ROTA_EXPERIMENT/$ROTA_JOB|$ROTA_ATTEMPT|$ROTA_NODE"
    echo "$1|$ROTA_EXPERIMENT/$2|$who|${EPOCHREALTIME/,/.}|$3" >> "$CHAOS_NOTES"
}
digest() { (cd "$ROTA_EXPERIMENT_DIR/$1" && LC_ALL=C && sha256sum -- *) 2>&1 | sha256sum | cut -c 1-16; }
"""
# Every attempt writes other bytes under other names, so a reader can tell whose files it has.
_MAKE = """
cd "$ROTA_OUTPUT_DIR" && rm -f -- * && head -c $SIZE /dev/urandom > large || exit 1
for number in {1..8}; do echo $SRANDOM > small-$ROTA_ATTEMPT-$number || exit 1; done
note wrote $ROTA_JOB $(digest $ROTA_JOB)
"""
_USE = """
for job in $READS; do note read $job $(digest $job); done
"""
# A checkpoint is written under its final name, with a pause in the middle. The job fails once, half way.
_TRAIN = f"""
cd "$ROTA_OUTPUT_DIR" || exit 1
half() {{ printf '%0{CHECKPOINT_BYTES // 2}d' $1; }}
step=0
for file in step-*; do
    [ -e $file ] || continue
    found=${{file#step-}}
    if [ "$(< $file)" != "$(half $found; half $found)" ]; then note torn $ROTA_JOB $found; rm $file
    elif (( found > step )); then step=$found; fi
done
note resumed $ROTA_JOB $step
while (( step++ < STEPS )); do
    note saving $ROTA_JOB $step
    {{ half $step && sleep 0.4 && half $step; }} > step-$step || exit 1
    note saved $ROTA_JOB $step
    rm -f step-$((step - 1))
    (( step == STEPS / 2 )) && exit 1
    sleep 0.3
done
"""
_TRIAL = """
note sampled $ROTA_JOB $x
echo "{\\"loss\\": $x}" >> "$ROTA_METRICS_FILE" || exit 1
"""


def some_jobs(rng):
    """The file jobs to add to one experiment, usually none. `work` is the script that each of them runs."""
    jobs = {}
    if rng.random() < TRANSFER_SHARE:
        count = rng.randint(2, 3)
        size = {"SIZE": str(rng.choice((10_000, 200_000, 1_200_000))), "NAPS": f"{rng.uniform(0, 4):.2f}"}
        jobs["make"] = {"work": _MAKE, "count": count, "env": size, "persist": rng.random() < 0.3}
        reads = {"READS": " ".join(f"make.{index}" for index in range(count))}
        node = f"node{rng.randrange(NODES)}"
        jobs["use"] = {"work": _USE, "count": 2, "needs": "make", "node": node, "env": reads}
    if rng.random() < TRAINING_SHARE:
        jobs["train"] = {"work": _TRAIN, "persist": "1s", "env": {"STEPS": str(rng.randint(10, 40))}}
    if rng.random() < SEARCH_SHARE:
        space = {"search": {"x": {"uniform": [1, 2]}}, "minimize": "loss"}
        jobs["tune"] = space | {"work": _TRIAL, "trials": 6, "max_parallel": 2}
    return {name: job | {"work": _FUNCTIONS + job["work"]} for name, job in jobs.items()}


def stored_checkpoints(journal, cluster):
    """For each manifest that the journal names, whether each step's checkpoint in it is whole."""

    def checkpoints(manifest):
        for path, blocks in _files(cluster, manifest).items():
            if path.startswith(b"step-"):
                step, content = (
                    int(path.removeprefix(b"step-")),
                    b"".join(_read(cluster, each) for each in blocks),
                )
                yield step, content == b"%0*d" % (CHECKPOINT_BYTES // 2, step) * 2

    return {fact["manifest"]: dict(checkpoints(fact["manifest"])) for fact in journal.of("outputs.stored")}


def blobs_of_last_copies(facts, cluster):
    """The manifest and the blocks of each attempt's last stored copy."""
    stored = (fact for fact in facts if fact["type"] == "outputs.stored.v1")
    manifests = set(
        {(fact["job"], fact["attempt"], fact["node"]): fact["manifest"] for fact in stored}.values()
    )
    return manifests | {
        block for each in manifests for blocks in _files(cluster, each).values() for block in blocks
    }


def missing_blobs(journal, cluster):
    """The blobs of the attempts' last stored copies that are not in the store."""
    return sorted(
        each for each in blobs_of_last_copies(journal.facts, cluster) if not _path(cluster, each).exists()
    )


def _files(cluster, manifest):
    """The digests of each path's blocks."""
    return {path: blocks for path, *_, blocks in msgspec.msgpack.decode(_read(cluster, manifest))["entries"]}


def _read(cluster, digest):
    try:
        return _path(cluster, digest).read_bytes()
    except FileNotFoundError:
        return (cluster.deleted_blobs / digest).read_bytes()


def _path(cluster, digest):
    return cluster.folder / "blobs" / digest[:2] / digest
