"""The SDK's side of faults on the wire, against a server that follows a script."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from rota.sdk.client import Client
from rota.sdk.errors import Refused, Unreachable

HANG_UP = None
JOB = {"jobs": {"a": {"command": "x"}}}


class Scripted(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.headers["Idempotency-Key"], self.client_address))
        step = self.server.script.pop(0) if len(self.server.script) > 1 else self.server.script[0]
        if step is HANG_UP:
            self.close_connection = True
            return
        status, body, *missing = step
        self.send_response(status)
        self.send_header("Content-Length", str(len(body) + sum(missing)))
        self.end_headers()
        self.wfile.write(body)
        self.close_connection = bool(missing)

    do_GET = do_POST = do_HEAD = do_PUT = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as scripted:
        scripted.requests = []
        threading.Thread(target=scripted.serve_forever, args=(0.01,)).start()
        yield scripted
        scripted.shutdown()


@pytest.fixture
def client(server):
    with Client(f"http://127.0.0.1:{server.server_port}", "token") as connected:
        yield connected


def test_an_unknown_outcome_is_asked_again_under_the_same_key(server, client):
    server.script = [HANG_UP, (504, b'{"detail": "Unknown."}'), (201, b'{"id": 7}')]
    assert (client.submit(JOB).id, client.submit(JOB).id) == (7, 7)
    keys = [key for _, key, _ in server.requests]
    assert keys[0] == keys[1] == keys[2] != keys[3]
    assert server.requests[2][2] == server.requests[3][2]  # one connection


def test_a_refusal_is_final_and_retries_time_out(server, client):
    server.script = [(409, b'{"detail": "It has ended."}'), (503, b'{"detail": "Starting."}')]
    with pytest.raises(Refused, match="It has ended") as refused:
        client.pause(1)
    assert (refused.value.status, len(server.requests)) == (409, 1)
    client.http.patience_seconds = 0.1
    with pytest.raises(Unreachable, match="Starting"):
        client.pause(1)


def test_a_log_that_is_cut_short_is_not_taken_for_whole(server, client):
    server.script = [(200, b"half", 4)]
    with pytest.raises(Unreachable, match="broke off"):
        list(client.logs("1/a"))


def test_another_program_on_the_port_is_named_as_such(server, client):
    server.script = [(200, b"<html>")]
    with pytest.raises(Unreachable, match="Rota gateway"):
        client.nodes()


def test_code_that_the_gateway_has_is_not_uploaded(server, client, tmp_path):
    created = (201, b'{"id": 1}')
    server.script = [(404, b""), (201, b""), created, (200, b""), created]
    for _ in range(2):
        client.submit(JOB | {"code": tmp_path})
    assert [method for method, *_ in server.requests] == ["HEAD", "PUT", "POST", "HEAD", "POST"]
