"""Which failures the agent's gateway client retries, against a server whose answers are scripted."""

import errno
import hashlib
import io
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from rota.agents.files.gateway_client import FilesError, GatewayClient, GatewayRefused, GatewayUnreachable

BLOB = b"0123456789"
DIGEST = hashlib.sha256(BLOB).hexdigest()


class Scripted(BaseHTTPRequestHandler):
    """An answer is a status, "hang up", or "half" for half of the blob after a pause."""

    def answer(self):
        self.server.methods.append(self.command)
        answer = self.server.answers.pop(0) if self.server.answers else 503
        if answer == "hang up":
            return
        self.send_response(200 if answer == "half" else answer)
        self.send_header("Content-Length", str(len(BLOB)))
        self.end_headers()
        if answer == "half":
            time.sleep(self.server.pause_s)
        if self.command != "HEAD":
            self.wfile.write(BLOB[:5] if answer == "half" else BLOB)

    do_GET = do_HEAD = do_PUT = answer

    def log_message(self, *args):
        pass


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.methods, server.pause_s = [], 0
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def connect(server, answers, retry_timeout_s=30):
    server.answers = answers
    return GatewayClient([f"http://127.0.0.1:{server.server_port}"], "t", None, retry_timeout_s).connection()


@pytest.mark.parametrize("failure", ["hang up", "half", 425, 503])
def test_a_download_is_retried_from_its_start(server, failure):
    with connect(server, [failure] * 3 + [200]) as connection:
        connection.download(DIGEST, file := io.BytesIO())
    assert (file.getvalue(), len(server.methods)) == (BLOB, 4)


def test_the_retry_timeout_counts_from_the_first_failure(server):
    server.pause_s = 0.3
    with connect(server, ["half", 200], retry_timeout_s=0.1) as connection:
        connection.download(DIGEST, file := io.BytesIO())
    assert file.getvalue() == BLOB


@pytest.mark.parametrize("status", [403, 500])
def test_a_refusal_is_not_retried(server, status):
    with connect(server, [status]) as connection, pytest.raises(GatewayRefused) as refusal:
        connection.download(DIGEST, io.BytesIO())
    assert (refusal.value.status, server.methods) == (status, ["GET"])


def test_a_gateway_that_stays_unavailable_is_unreachable(server):
    with connect(server, [], retry_timeout_s=0.1) as connection, pytest.raises(GatewayUnreachable):
        connection.download(DIGEST, io.BytesIO())


class BrokenDisk(io.BytesIO):
    uses = 0

    def fail(self, *args):
        self.uses += 1
        raise OSError(errno.EIO, "Input/output error")

    read = write = fail


def test_errors_of_the_local_disk_are_not_retried(server):
    file = BrokenDisk()
    with connect(server, [200, 404]) as connection:
        with pytest.raises(OSError, match="Input/output"):
            connection.download(DIGEST, file)
        with pytest.raises(OSError, match="Input/output"):
            connection.upload(DIGEST, file, len(BLOB))
    assert file.uses == 2


def test_a_stream_is_sent_once(server):
    with connect(server, [404, 200, "hang up"]) as connection, pytest.raises(FilesError, match="broke"):
        connection.deliver("transfer", iter([BLOB]))
    assert server.methods == ["GET", "GET", "PUT"]
