"""Errors about addresses, names, disks and folders say what is really wrong."""

import errno
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from rota.fs import os_errors
from rota.schemas.base import codec
from rota.schemas.base.bounds import Digest, Name
from rota.sdk import transport
from rota.sdk.client import Client
from rota.sdk.errors import Refused, Unreachable
from rota.sdk.failures import unreachable
from tests.support.authority import own_certificate
from tests.support.cluster import ROTA, clean_environment

JOB = {"jobs": {"a": {"command": "true"}}}


class NodesOnly(BaseHTTPRequestHandler):
    def handle(self):
        """A server that, like the gateway, refuses a TLS hello without waiting for the end of a line."""
        if self.rfile.peek(1)[:1] == b"\x16":
            self.wfile.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
        else:
            super().handle()

    def do_GET(self):
        self.server.tokens.append(self.headers["Authorization"])
        known = self.path.startswith("/v1/nodes")
        self.send_response(200 if known else 404)
        self.end_headers()
        self.wfile.write(b"[]" if known else b'{"detail": "There is no route GET."}')

    def log_message(self, *_):
        pass


@contextmanager
def serving(certificate=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), NodesOnly) as server:
        server.tokens = []
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate.certificate, certificate.key)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture(autouse=True)
def no_login(monkeypatch, tmp_path):
    monkeypatch.setenv("ROTA_HOME", str(tmp_path))
    for name in ("ROTA_URL", "ROTA_TOKEN", "ROTA_AUTHORITY"):
        monkeypatch.delenv(name, raising=False)


EVERY_WAY = [Client.nodes, lambda client: client.submit(JOB), lambda client: next(client.watch())]


@pytest.mark.parametrize("request_", EVERY_WAY)
def test_https_to_a_plain_gateway(request_):
    with serving() as server, pytest.raises(Unreachable, match=r"does not use TLS.*http://"):
        request_(Client(f"https://127.0.0.1:{server.server_port}", "t"))


def test_http_or_the_wrong_name_to_a_gateway_with_tls(tmp_path):
    own = own_certificate(tmp_path)
    with serving(own) as server:
        for request in EVERY_WAY:
            with pytest.raises(Unreachable, match=r"uses TLS.*https://"):
                request(Client(f"http://127.0.0.1:{server.server_port}", "t"))
        with pytest.raises(Unreachable, match=r"mismatch.*use the address that `rota status` shows"):
            Client(f"https://127.0.0.1:{server.server_port}", "t", authority=str(own.authority)).nodes()


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_busy_gateway_is_not_taken_for_one_that_is_down(scheme, monkeypatch):
    monkeypatch.setattr(transport, "CONNECT_SECONDS", 0.2)
    monkeypatch.setattr(transport, "ANSWER_SECONDS", 0.2)
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        pytest.raises(Unreachable, match="busy") as failure,
    ):
        Client(f"{scheme}://127.0.0.1:{silent.getsockname()[1]}", "t").nodes()
    assert "rota up" not in str(failure.value)


def test_rota_up_is_advised_only_where_nothing_listens_on_this_machine():
    refused, unknown = ConnectionRefusedError(errno.ECONNREFUSED, "Refused"), socket.gaierror(-2, "Unknown")
    assert "start it with `rota up`" in str(unreachable("http://localhost:8642", refused))
    assert "--listen" in str(unreachable("https://10.0.0.1:8642", refused))
    assert "host name is not known" in str(unreachable("https://gateway:8642", unknown))


@pytest.mark.parametrize(
    ("rest", "given", "sent"),
    [
        ("/#token=linked", None, "linked"),
        ("/#token=linked", "own", "own"),
        ("/#/experiments?user=a,b", "own", "own"),
    ],
)
def test_the_dashboards_address_will_do(rest, given, sent, monkeypatch):
    with serving() as server:
        monkeypatch.setenv("ROTA_URL", f"http://127.0.0.1:{server.server_port}{rest}")
        client = Client(token=given)
        assert client.nodes() == [] and server.tokens == [f"Bearer {sent}"]
        assert client.http.login.url == f"http://127.0.0.1:{server.server_port}"


def test_an_address_with_a_path_that_the_gateway_lacks():
    with serving() as server, pytest.raises(Refused, match="try it without /v1"):
        Client(f"http://127.0.0.1:{server.server_port}/v1", "t").nodes()


@pytest.mark.parametrize(
    "url",
    [
        "http://127.0.0.1:1/é",
        "http://127.0.0.1:\uff11",
        "http://é..localhost:1",
        "http://127.0.0.1\u200b:1",
        "http://\udcff:1",
        "http://127.0.0.1:1/\x07",
        "http://ada:hunter2@127.0.0.1:1",
        "127.0.0.1:1/#token=hunter2",
    ],
)
def test_what_is_no_address_is_refused_without_its_secret(url):
    with pytest.raises(Refused, match="not a gateway's address") as refusal:
        Client(url, "t")
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    "request_",
    [
        lambda client: client.create_token("a b"),
        lambda client: client.create_token("ada", projects=["a b"]),
        lambda client: client.set_policy({"weight": 2}, user="a b"),
        lambda client: client.set_policy({"weight": 2}, project="a b"),
    ],
)
def test_a_bad_name_gets_the_rule_in_words(request_):
    with pytest.raises(Refused, match="'a b' is not a name; use up to 128 letters"):
        request_(Client("http://127.0.0.1:1", "t"))


@pytest.mark.parametrize(("kind", "said"), [(Name, "a name"), (Name | None, "a name"), (Digest, "a SHA-256")])
def test_a_body_is_never_refused_with_a_regular_expression(kind, said):
    with pytest.raises(codec.Malformed, match=f"Expected {said}") as refusal:
        codec.from_document("a b", kind)
    assert "\\" not in str(refusal.value)


@pytest.mark.parametrize("command", ["run true", "submit exp.yaml", "convert exp.yaml", "submit -"])
def test_a_deleted_working_folder_is_named(command, tmp_path):
    (gone := tmp_path / "gone").mkdir()
    shell = ["sh", "-c", 'rmdir "$PWD" && exec "$@"', "sh", *ROTA, *command.split()]
    done = subprocess.run(
        shell, cwd=gone, env=clean_environment(tmp_path), input="", capture_output=True, text=True
    )
    assert f"The current folder {gone} has been deleted" in done.stderr and done.stderr.count("\n") == 1


def test_output_to_a_full_disk_is_named(tmp_path):
    with open("/dev/full", "wb") as full:
        command = [*ROTA, "run", "--dry-run", "true"]
        done = subprocess.run(
            command, env=clean_environment(tmp_path), stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert done.returncode == 125 and done.stderr.count("\n") == 1
    assert "/dev/full (standard output): No space left on device" in done.stderr


def test_a_failure_of_the_source_is_not_blamed_on_the_file_being_written(tmp_path):
    with pytest.raises(ConnectionResetError) as failure, os_errors.writing(tmp_path / "model"):
        raise ConnectionResetError(errno.ECONNRESET, "Connection reset")
    assert failure.value.filename is None
