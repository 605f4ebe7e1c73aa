"""The manual's recipe for JupyterLab, on a node that accepts no connection, in Chromium."""

import contextlib
import ctypes
import json
import os
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from rota.sdk.client import Client
from tests.support.browser import Tab, chromium
from tests.support.docs import ROOT
from tests.support.proxy import Proxy
from tests.support.waiting import until
from tests.support.work import output, printed

CLONE_NEWNET = 0x40000000


@contextlib.contextmanager
def outbound_only(*ports):
    """A network namespace with no link, from which these ports of this machine's loopback can still be reached."""
    with contextlib.ExitStack() as stack:
        holder = stack.enter_context(subprocess.Popen(["unshare", "--net", "sleep", "infinity"]))
        stack.callback(holder.kill)
        namespace = f"/proc/{holder.pid}/ns/net"
        until(lambda: os.readlink(namespace) != os.readlink("/proc/self/ns/net"))
        enter = ["nsenter", f"--net={namespace}"]
        subprocess.run([*enter, "ip", "link", "set", "lo", "up"], check=True)

        def listen_inside():
            with open(namespace) as file:
                assert ctypes.CDLL(None).setns(file.fileno(), CLONE_NEWNET) == 0
            return [socket.create_server(("127.0.0.1", port)) for port in ports]

        with ThreadPoolExecutor(1) as thread:  # setns moves only the calling thread
            listeners = thread.submit(listen_inside).result()
        for port, listener in zip(ports, listeners, strict=True):
            stack.callback(Proxy(port, listener=listener).close)
        yield enter


def test_a_cell_runs_in_jupyterlab_through_forward(broker, start_cluster, tmp_path):
    cluster = start_cluster("--no-agent")
    token = cluster.client.create_token("bea").token
    member = {"ROTA_URL": cluster.url, "ROTA_TOKEN": token}
    [recipe] = re.findall(r"'(jupyter lab [^']*)'", (ROOT / "docs/interactive.md").read_text())
    with (
        outbound_only(broker.nodes[0].port, urlsplit(cluster.url).port) as enter,
        Client(cluster.url, token) as client,
        chromium() as browser,
    ):
        env = {"HOME": str(tmp_path), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        cluster.add_agent("closed", "--address", "127.0.0.1", wrapper=enter, env=env)
        offline = "--LabApp.news_url=None --LabApp.extension_manager=readonly --allow-root"
        cluster.rota("run", "-d", "--port", "jupyter", "--", f"{recipe} {offline}", env=member | env)
        job = client.experiment("last").jobs[0].id
        printed(client, job, "is running at")
        secret = until(lambda: re.search(r"token=([0-9a-f]{48})", output(client, job)))[1]
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", client.job(job).ports["jupyter"].rpartition(":")[2]))

        forward = cluster.spawn("forward", job, "jupyter", "--json", env=member, stdout=subprocess.PIPE)
        url = json.loads(forward.stdout.readline())["url"]
        page = Tab(browser, cluster.url).sign_in(token).page
        page.goto(f"{url}/lab?token={secret}")
        page.locator(".jp-LauncherCard[data-category=Notebook]").first.click()
        page.get_by_text("| Idle").wait_for()
        page.locator(".jp-Notebook .cm-content").fill("import os; print(os.environ['ROTA_NODE'], 6 * 7)")
        page.keyboard.press("Shift+Enter")
        expect(page.locator(".jp-OutputArea-output")).to_have_text("closed 42")
        client.cancel(job)
        assert forward.wait(60) == 0
