"""The client on macOS and Windows, as far as Linux can play them: without what they lack, and under their names."""

import subprocess
import sys
from pathlib import PureWindowsPath

import pytest

from rota.fs import windows
from tests.support.docs import ROOT
from tests.support.work import printed, submit

AS_LAPTOP = """
import asyncio, os, select, signal, socket, subprocess, sys, tempfile, urllib.request, click, platformdirs, tzlocal
platform = sys.argv.pop(1)
hidden = {os: "sched_getaffinity memfd_create O_PATH O_TMPFILE pidfd_open", select: "epoll", signal: "SIGPWR SIGSTKFLT"}
if platform == "win32":
    for name in ("fcntl", "termios", "tty", "pty", "pwd", "grp", "resource"):
        sys.modules[name] = None
    hidden[os] += " getuid geteuid getgid getegid fork killpg chown fchmod pread statvfs fstatvfs uname symlink"
    hidden[os] += " O_NOFOLLOW O_DIRECTORY O_NONBLOCK"
    hidden[select] += " poll"
    hidden[signal] += " SIGUSR1 SIGUSR2 SIGKILL SIGHUP SIGQUIT SIGPIPE SIGWINCH SIGALRM pthread_kill"
    os.supports_fd.discard(os.utime)
    os.supports_dir_fd.clear()
import selectors
selectors.DefaultSelector = selectors.SelectSelector
for module, names in hidden.items():
    for name in names.split():
        vars(module).pop(name, None)
tzlocal.get_localzone()
sys.platform = platform
"""
CLI = "from rota.cli.main import main; main()"


@pytest.fixture(params=["darwin", "win32"])
def laptop(request, cluster, tmp_path):
    def run(*arguments, program=CLI, status=0):
        command = [sys.executable, "-c", AS_LAPTOP + program, request.param, *map(str, arguments)]
        options = {"env": cluster.env | {"VIRTUAL_ENV": "/Users/ada/venv"}, "cwd": tmp_path, "text": True}
        done = subprocess.run(command, capture_output=True, input="typed\n", timeout=120, **options)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr * bool(status)

    run.is_windows = request.param == "win32"
    return run


def test_every_module_of_the_client_imports(laptop):
    folders = ("sdk", "specfile", "cli/work", "cli/reports", "cli/display")
    files = [
        path for folder in folders for path in (ROOT / "rota" / folder).rglob("*.py") if path.stem[0] != "_"
    ]
    names = [
        ".".join(path.relative_to(ROOT).with_suffix("").parts) for path in files if path.stem != "parquet"
    ]
    names += [
        f"rota.cli.admin.{name}"
        for name in ("access", "nodes", "policy", "status", "tokens", "users", "doctor")
    ]
    assert (
        int(
            laptop(
                *names, program="import importlib; print(len([*map(importlib.import_module, sys.argv[1:])]))"
            )
        )
        > 60
    )


def test_a_job_gets_none_of_the_laptops_paths_and_is_told_of_linuxs_signals(laptop):
    flags = ("--warn-signal", "USR1", "--warn-before", "1s", "--stop-signal", "PWR")
    printed_path = laptop("run", *flags, "--", "echo $PATH ${VIRTUAL_ENV-none}")
    assert printed_path == "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin none\n"
    assert laptop("run", "-i", "--", "cat") == "typed\n"


def test_code_is_shipped_and_outputs_and_logs_come_back(laptop, tmp_path):
    (tmp_path / "src").mkdir()
    script = tmp_path / "src/job.sh"
    script.write_text(
        "#!/bin/sh\necho ran; cd $ROTA_OUTPUT_DIR; mkdir a:b\n"
        "head -c 3000000 /dev/zero > a:b/big; echo x > '..\\up'; ln -s a:b link\n"
    )
    script.chmod(0o644 if laptop.is_windows else 0o755)
    word = r".\\src\\job.sh" if laptop.is_windows else "./src/job.sh"
    (tmp_path / "job.yaml").write_text(f'code: .\r\njobs:\r\n  main:\r\n    command: ["{word}"]\r\n')
    number = laptop("submit", "job.yaml").split()[0]
    laptop("wait", number)
    assert laptop("logs", number) == "ran\n"
    laptop("get", f"{number}/main", "got")
    got = {str(path.relative_to(tmp_path / "got")) for path in (tmp_path / "got").rglob("*")}
    assert got == (
        {"a%3Ab", "a%3Ab/big", "..%5Cup"} if laptop.is_windows else {"a:b", "a:b/big", "..\\up", "link"}
    )


def test_the_sdk_runs_a_function_and_forwards_a_port(laptop, cluster):
    serve = f"echo up; cd /; exec {sys.executable} -m http.server -b 127.0.0.1 $ROTA_PORT_WEB"
    ref = f"{submit(cluster.client, web={'command': serve, 'ports': ['web']}).id}/web"
    program = f"""
import rota
with rota.Executor() as executor:
    print(executor.submit(pow, 2, 5).result(60))
with rota.Client().forward({ref!r}, "web") as port:
    print(urllib.request.build_opener(urllib.request.ProxyHandler({{}})).open(port.url, timeout=60).status)
"""
    try:
        printed(cluster.client, ref, "Serving HTTP")
        assert laptop(program=program) == "32\n200\n"
    finally:
        cluster.client.cancel(ref)
        cluster.client.wait(ref, 60)


@pytest.mark.parametrize(
    ("word", "path"),
    [
        (r".\src\a.py", "src/a.py"),
        (r"c:\Work\src\a.py", "src/a.py"),
        (r"..\other\a.py", None),
        (r"D:\work\a.py", None),
    ],
)
def test_a_windows_path_in_the_code_folder_becomes_a_posix_one(word, path):
    assert windows.within(word, PureWindowsPath(r"C:\work")) == path


@pytest.mark.parametrize("name", ["..\\x", "C:x", "a?", "nul", "CON.txt", "x.", ".. ", "a\nb"])
def test_a_name_that_windows_forbids_is_escaped(name):
    stored = PureWindowsPath(windows.storable(f"top/{name}"))
    assert len(stored.parts) == 2 and "%" in stored.name and windows.storable(stored.name) == stored.name
