"""`rota slurm install`: put Slurm's commands in a folder."""

import os
import shlex
import shutil
from pathlib import Path

import click

from rota.cli.display.output import json_option, print_json, say
from rota.cli.errors import Failure
from rota.slurm.install import COMMANDS, foreign_commands, write_commands


@click.group()
def slurm() -> None:
    """Run Slurm's scripts and clients on this cluster.

    \b
    Example:
      rota slurm install ~/rota-slurm
    """


@slurm.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@json_option
def install(folder: Path, as_json: bool) -> None:
    """Write sbatch, srun, salloc, squeue, sacct, scancel, scontrol, sinfo, sacctmgr and sshare into a folder.

    They take effect where that folder is first on PATH. Nothing else is changed, and no other program is overwritten.

    \b
    Example:
      rota slurm install ~/rota-slurm
      export PATH=~/rota-slurm:$PATH
    """
    path = os.path.abspath(folder)
    if foreign := foreign_commands(path):
        raise Failure(f"{foreign[0]} is not Rota's, and would be overwritten; choose another folder.")
    write_commands(path)
    if as_json:
        print_json({"folder": path, "commands": COMMANDS})
        return
    say(f"Installed {len(COMMANDS)} commands in {path}.")
    if shutil.which("sbatch") != os.path.join(path, "sbatch"):
        say(f"To use them: export PATH={shlex.quote(path)}:$PATH")
