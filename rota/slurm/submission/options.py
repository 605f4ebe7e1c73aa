"""The options of sbatch, salloc and srun: those that Rota follows, those that it ignores, and those that it refuses."""

import os
from collections.abc import Iterable, Mapping

from rota.slurm.errors import SlurmError, note
from rota.slurm.listing.nodes import CLUSTER
from rota.slurm.syntax.arguments import Options, Parser

_FOLLOWED = """
    A,account= b,begin= c,cpus-per-task= comment= C,constraint= cpus-per-gpu= d,dependency= D,chdir= exclusive?
    x,exclude= F,nodefile= G,gpus= gpus-per-node= gpus-per-task= gpu-bind= gres= H,hold J,job-name= M,cluster,clusters=
    mem= mem-per-cpu= mem-per-gpu= mincpus= n,ntasks= tasks-per-node,ntasks-per-node= ntasks-per-gpu= N,nodes= nice?
    O,overcommit p,partition= priority= Q,quiet signal= t,time= v,verbose w,nodelist= wckey= mail-type= mail-user=
"""
_STREAMS = "e,error= i,input= o,output= open-mode= export= test-only"
_OWN = {
    "sbatch": f"{_STREAMS} a,array= no-requeue requeue parsable W,wait wrap= m,distribution= kill-on-invalid-dep=",
    "salloc": "I,immediate? no-shell m,distribution=",
    "srun": f"""{_STREAMS} exact I,immediate? jobid= K,kill-on-bad-exit? l,label m,distribution= mpi= overlap
                E,preserve-env pty r,relative= u,unbuffered W,wait=""",
}
# These tune placement or accounting, and cannot change what a job computes.
_IGNORED = """
    acctg-freq= contiguous cores-per-socket= cpu-freq= delay-boot= B,extra-node-info= extra= gpu-freq= gres-flags= hint=
    L,licenses= mcs-label= mem-bind= network= k,no-kill? ntasks-per-core= s,oversubscribe share
    power= prefer= profile= propagate? q,qos= reboot reservation= S,core-spec= sockets-per-node= spread-job switches=
    thread-spec= threads-per-core= time-min= tmp= use-min-nodes ntasks-per-socket= cluster-constraint=
"""
_OWN_IGNORED = {
    "sbatch": "get-user-env? ignore-pbs wait-all-nodes= batch=",
    "salloc": "bell no-bell get-user-env? K,kill-command? wait-all-nodes=",
    "srun": """accel-bind= cpu-bind= compress? X,disable-status quit-on-interrupt slurmd-debug= T,threads= msg-timeout=
               cpus-per-socket= resv-ports?""",
}
_NO_CONTAINERS = "use `rota run --image`, or start the container in the script"
_REFUSED = {
    "bb= bbf=": "there are no burst buffers",
    "container= container-image= container-mounts= container-name= container-workdir= image=": _NO_CONTAINERS,
    "deadline=": "use --time and --begin",
    "export-file=": "set the variables in the shell, or with --export",
    "gid= uid=": "the agent's --run-as decides a job's account",
    "gpus-per-socket=": "use --gpus-per-node",
    "tres-per-task=": "use --cpus-per-task and --gpus-per-task",
    "x11?": "there is no X11 forwarding",
}
_REFUSED_IN_SRUN = {
    "bcast?": "copy the file in the script",
    "prolog= epilog= task-prolog= task-epilog=": "run that in the step's own command",
    "het-group=": "there are no heterogeneous jobs",
    "multi-prog": "choose the program by SLURM_PROCID in a script",
    "Z,no-allocate": "every step needs an allocation",
}
_EXCLUSIVE = (("mem", "mem-per-cpu", "mem-per-gpu"), ("requeue", "no-requeue"))

# The options that SBATCH_ and SALLOC_ variables set, by the rest of the variable's name.
_FROM_VARIABLES = {
    **{
        name.upper().replace("-", "_"): name
        for name in (
            *(
                "account",
                "constraint",
                "cpus-per-gpu",
                "error",
                "exclusive",
                "export",
                "gpus",
                "gpus-per-node",
            ),
            *(
                "gpus-per-task",
                "gres",
                "input",
                "job-name",
                "mem-per-cpu",
                "mem-per-gpu",
                "no-requeue",
                "open-mode",
            ),
            *(
                "output",
                "overcommit",
                "partition",
                "qos",
                "requeue",
                "reservation",
                "signal",
                "wait",
                "wckey",
            ),
        )
    },
    "ARRAY_INX": "array",
    "MEM_PER_NODE": "mem",
    "TIMELIMIT": "time",
}


def parser(command: str, usage: str) -> Parser:
    ignored, refused = f"{_IGNORED} {_OWN_IGNORED[command]}", " ".join(_refused(command))
    return Parser(usage, f"{_FOLLOWED} {_OWN[command]}", ignored=ignored, refused=refused)


def from_variables(prefix: str, environ: Mapping[str, str] = os.environ) -> Options:
    return {name: environ[prefix + key] for key, name in _FROM_VARIABLES.items() if environ.get(prefix + key)}


def merged(*sources: Options) -> Options:
    """The options of all sources. A later one wins, also over a rival, as --mem is to --mem-per-cpu."""
    found: Options = {}
    for source in sources:
        for group in _EXCLUSIVE:
            given = [name for name in source if name in group]
            if len(given) > 1 and "mem" in group:
                raise SlurmError("--mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive.")
            for name in set(group) - set(given[-1:]) if given else ():
                found.pop(name, None)
                source = {key: value for key, value in source.items() if key != name}
        found |= source
    return found


def check(command: str, options: Options) -> list[str]:
    """Refuse the options whose neglect would change the result, and return those that are ignored."""
    for declared, fix in _refused(command).items():
        for name in options.keys() & _names(declared):
            raise SlurmError(f"Rota cannot follow --{name}: {fix}")
    ignored = _names(f"{_IGNORED} {_OWN_IGNORED[command]}")
    if options.get("kill-on-invalid-dep", "yes") != "yes":
        ignored.add("kill-on-invalid-dep")
    if options.get("gpu-bind", "").endswith("closest"):
        ignored.add("gpu-bind")
    if options.get("clusters", CLUSTER) not in (CLUSTER, "all"):
        ignored.add("clusters")
    return [f"--{name}" for name in options if name in ignored]


def warn(options: Options, ignored: list[str], others: Iterable[str] = ()) -> None:
    if "quiet" not in options:
        for text in [f"ignoring {', '.join(ignored)}"] * bool(ignored) + list(others):
            note(f"warning: {text}")


def _refused(command: str) -> dict[str, str]:
    return _REFUSED | (_REFUSED_IN_SRUN if command == "srun" else {})


def _names(declared: str) -> set[str]:
    return {word.rstrip("=?").rpartition(",")[2] for word in declared.split()}
