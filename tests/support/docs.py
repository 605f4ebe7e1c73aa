"""Runs a page of the manual against a cluster, as a reader would.

- A block whose first line is a comment with a file's name, such as `# sweep.yaml`, is saved as that file.
- Any other `sh` or `python` block is run. The `sh` blocks share one shell, which stops at the first failure.
  The `python` blocks share one interpreter, after the shell.
- A block that follows the line `<!-- not run -->`, or that is in another language, is left alone.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]

_BLOCK = re.compile(r"(<!-- not run -->\s*)?^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    """A code block of a page. With a `file` it is saved under that name, and otherwise it is run."""

    language: str
    text: str
    file: str | None


def blocks(page):
    """The code blocks of `docs/PAGE` that are to be saved or run."""
    found = []
    for skipped, language, text in _BLOCK.findall((ROOT / "docs" / page).read_text()):
        named = re.match(r"# ([\w./-]+\.\w+)\n", text)
        if not skipped and (named or language in ("sh", "python")):
            found.append(Block(language, text, named and named[1]))
    return found


def run_page(cluster, page, env=None, timeout=180):
    """What the page's blocks printed to stdout. They run in a new folder, with a link to `examples`."""
    folder = Path(tempfile.mkdtemp(prefix="page-", dir=cluster.work))
    (folder / "examples").symlink_to(ROOT / "examples")
    found = blocks(page)
    script = [_as_shell(block) for block in found if block.file or block.language == "sh"]
    if program := "\n".join(block.text for block in found if block.language == "python" and not block.file):
        script.append(f"python -c {shlex.quote(program)}")
    assert script, f"{page} has nothing to run"
    path = f"{Path(sys.executable).parent}{os.pathsep}{cluster.env['PATH']}"
    done = subprocess.run(
        ["bash", "-exc", "\n".join(script)],
        cwd=folder,
        env={**cluster.env, "PATH": path, **(env or {})},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == 0, f"{page} failed:\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout


def _as_shell(block):
    return f"printf %s {shlex.quote(block.text)} > {block.file}" if block.file else block.text
