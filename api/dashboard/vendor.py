"""Copy the dashboard's libraries from npm into `static/vendor/`, with their licences.

The copies are committed, so only someone who changes a version runs `python -m rota.api.dashboard.vendor`.
"""

import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

TARGET = Path(__file__).with_name("static") / "vendor"

PACKAGES = {
    "preact@11.3.0": {"dist/preact.mjs": "preact.js", "hooks/dist/hooks.mjs": "hooks.js"},
    "htm@3.1.1": {"dist/htm.mjs": "htm.js"},
    "uplot@1.6.32": {"dist/uPlot.esm.js": "uplot.js", "dist/uPlot.min.css": "uplot.css"},
    "@dagrejs/dagre@3.1.5": {"dist/dagre.esm.js": "dagre.js"},
    "ansi_up@6.0.6": {"ansi_up.js": "ansi_up.js"},
    "@xterm/xterm@6.0.0": {"lib/xterm.mjs": "xterm.js", "css/xterm.css": "xterm.css"},
    "@xterm/addon-fit@0.11.0": {"lib/addon-fit.mjs": "xterm-fit.js"},
    "@fontsource-variable/inter@5.3.2": {"files/inter-latin-wght-normal.woff2": "inter.woff2"},
}


def for_browsers(script: bytes) -> bytes:
    """Adapt a script to the content security policy, which forbids inline import maps and inline styles.

    Imports become relative, and xterm.js sets its styles through the CSS object model.
    """
    script = script.replace(b'createElement("style")', b'createElement("adopted-style")')
    script = script.replace(b'.setAttribute("style",', b".style.cssText=(")
    script = script.replace(b'from"preact"', b'from"./preact.js"')
    return re.sub(rb"//# sourceMappingURL=.*", b"", script)


def copy(package: str, files: dict[str, str], scratch: Path) -> str:
    """Download a package, copy its files, and return its entry for `LICENSES.txt`."""
    packed = subprocess.check_output(["npm", "pack", "--silent", package], cwd=scratch, text=True)
    with tarfile.open(scratch / packed.strip()) as archive:
        archive.extractall(scratch / package, filter="data")
    root = scratch / package / "package"
    for source, name in files.items():
        data = (root / source).read_bytes()
        (TARGET / name).write_bytes(for_browsers(data) if name.endswith(".js") else data)
    return f"==== {package}: {', '.join(files.values())}\n\n{(root / 'LICENSE').read_text().strip()}\n"


def main() -> None:
    shutil.rmtree(TARGET, ignore_errors=True)
    TARGET.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        licences = [copy(package, files, Path(scratch)) for package, files in PACKAGES.items()]
    (TARGET / "LICENSES.txt").write_text("\n".join(licences))


if __name__ == "__main__":
    main()
