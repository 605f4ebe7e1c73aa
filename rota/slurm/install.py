"""The executable files that carry Slurm's names."""

import os
import sys

COMMANDS = (
    "sbatch",
    "srun",
    "salloc",
    "squeue",
    "sacct",
    "scancel",
    "scontrol",
    "sinfo",
    "sacctmgr",
    "sshare",
)
MARK = "# Written by `rota slurm install`."
_MAX_SHEBANG_CHARACTERS = 120


def write_commands(folder: str) -> None:
    """Write each command into the folder, as a script for this Python."""
    # -E and -P keep a job's PYTHONPATH and the folder's other files from shadowing Rota's imports.
    interpreter = f"{sys.executable} -EP"
    if " " in sys.executable or len(interpreter) > _MAX_SHEBANG_CHARACTERS:
        interpreter = f'/usr/bin/env -S "{sys.executable}" -EP'
    paths = [os.path.abspath(path) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    os.makedirs(folder, exist_ok=True)
    for name in COMMANDS:
        with open(path := os.path.join(folder, name), "w", encoding="utf-8") as file:
            file.write(
                f"#!{interpreter}\n{MARK}\nimport sys\n\nsys.path += {paths!r}\n"
                f"from rota.slurm.main import main\n\nmain({name!r})\n"
            )
        os.chmod(path, 0o755)


def foreign_commands(folder: str) -> list[str]:
    """The paths in the folder that have the name of a command, and that Rota did not write."""
    paths = (os.path.join(folder, name) for name in COMMANDS)
    return [path for path in paths if os.path.lexists(path) and not _is_ours(path)]


def _is_ours(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return MARK.encode() in file.read(8192)
