"""Shorthands for jobs with an `environment` or a `setup`."""

import uuid

from tests.support.node import processes_with
from tests.support.work import output

LOCAL = "--no-index\n--find-links wheels\n"
BUILDING = "[rota: building the environment"


def version_of(module):
    return f"python -c 'import {module}; print({module}.VERSION)'"


def submit(client, folder, job, **top):
    return client.submit({"jobs": {"a": job}, **top}, folder=folder)


def run(client, folder, job, state="succeeded", **top):
    """Run one job, check the state in which it ends, and return the job and its log."""
    (ended,) = submit(client, folder, job, **top).wait(90).jobs
    log = output(client, ended.id)
    assert ended.state == state, (ended.message, log)
    return ended, log


def nap():
    """A long `sleep` command with a unique argument, by which its process can be found."""
    return f"sleep 600.{uuid.uuid4().int % 10**9}"


def is_running(command):
    return any(process.info["cmdline"][0] == "sleep" for process in processes_with(command))
