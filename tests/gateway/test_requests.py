"""Authentication and roles, and the error that each kind of bad request gets."""

import hashlib
import re
import socket as sockets

import pytest
from websockets.exceptions import InvalidStatus

from rota.api.server.app import load_routes
from tests.support.gateway import receive, secret

OPEN = {"/healthz", "/readyz", "/metrics", "/v1/join"}
ENDPOINTS = [each for module in load_routes() for each in module.endpoints if each.method != "SOCKET"]


def filled(path):
    return re.sub(r"{.*?}", "1", path)


def assert_problem(response, status):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == status
    assert response.json()["detail"].endswith((".", "?"))


def test_every_route_but_health_requires_a_token(gateway):
    for each in ENDPOINTS:
        if each.path not in OPEN:
            assert_problem(gateway.http.request(each.method, filled(each.path)), 401)
    assert_problem(gateway.fetch("/v1/status", "nobody"), 401)


def test_a_viewer_changes_nothing_and_an_agent_reads_only_files(gateway):
    reads_in_effect = (
        "/session",
        "/simulations",
        "/outputs",
        "/files",
        "/manifest",
        "/export/metrics",
        "/export/resources",
    )
    for_nodes = "/blobs/|/sync|/status|/transfers/|/(files|locations|inputs)$|/nodes/.*/outputs"
    for each in ENDPOINTS:
        if each.method != "GET" and each.path not in OPEN and not each.path.endswith(reads_in_effect):
            assert_problem(gateway.request(each.method, filled(each.path), "vera"), 403)
        if each.path not in OPEN and not re.search(for_nodes, each.path):
            assert_problem(gateway.request(each.method, filled(each.path), "agent"), 403)
    assert_problem(gateway.request("POST", "/v1/tokens", "ada", json={"user": "ada", "role": "admin"}), 403)


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("GET", "/v1/nothing", None, 404),
        ("PUT", "/v1/nodes", None, 405),
        ("GET", "/v1/experiments/٣", None, 404),
        ("GET", f"/v1/experiments/{'9' * 5000}", None, 404),
        ("GET", "/v1/experiments?limit=0", None, 422),
        ("GET", "/v1/experiments?since=9999-99-99", None, 422),
        ("GET", f"/v1/experiments?user={'x' * 9000}", None, 414),
        ("GET", "/v1/nodes/%00/resources", None, 404),
        ("POST", "/v1/experiments", b'{"jobs": ', 422),
        ("POST", "/v1/experiments", b"[" * 100_000, 422),
        ("POST", "/v1/experiments", b'{"jobs": {"a": {"command": "x", "gpu": 1}}}', 422),
        ("POST", "/v1/experiments", b'{"jobs": {"a": {"command": "\\ud800"}}}', 422),
        ("POST", "/v1/experiments", b'{"jobs": {"a": {"gpu": 1}}}' + b" " * 300_000, 422),
        ("POST", "/v1/experiments", b" " * ((32 << 20) + 1), 413),
        ("POST", "/v1/scale", iter([b" " * 40_000] * 2), 413),
        ("POST", "/v1/scale", b'{"keep": -1}', 422),
        ("POST", "/v1/policy", b'{"set": {"max_gpus": "nan"}}', 422),
        ("POST", "/v1/policy", b'{"set": {"max_gpu": "1"}}', 422),
        ("PUT", f"/v1/blobs/{'0' * 64}", b"something else", 422),
        ("GET", "/v1/blobs/..", None, 404),
    ],
    ids=lambda value: str(value)[:24] if isinstance(value, str | bytes | int) else "",
)
def test_a_bad_request_gets_a_problem(gateway, method, path, body, status):
    assert_problem(gateway.request(method, path, content=body), status)


@pytest.mark.parametrize(
    ("head", "status"),
    [(b"GET / HTTP/1.1\r\nX: " + b"x" * 65_536, b"431"), (b"\x16\x03", b"400")],
    ids=["endless", "not http"],
)
def test_a_bad_head_gets_a_problem(gateway, head, status):
    with sockets.create_connection(("127.0.0.1", gateway.port), 30) as connection:
        connection.sendall(head)
        answer = connection.recv(4096)
    assert answer.split()[1] == status
    assert b"application/problem+json" in answer


def test_a_blob_comes_back_by_its_digest(gateway):
    data = bytes(range(256)) * 20_000
    path = f"/v1/blobs/{hashlib.sha256(data).hexdigest()}"
    assert gateway.request("HEAD", path, "agent").status_code == 404
    for user in ("ada", "agent"):
        assert gateway.request("PUT", path, user, content=data).status_code == 201
    assert gateway.request("HEAD", path, "agent").headers["content-length"] == str(len(data))
    assert gateway.fetch(path, "agent").content == data


def test_a_blob_that_cannot_be_opened_is_refused_before_its_body(gateway):
    digest = hashlib.sha256(b"unreadable").hexdigest()
    assert gateway.request("PUT", f"/v1/blobs/{digest}", "agent", content=b"unreadable").status_code == 201
    [stored] = gateway.home.glob(f"blobs/*/{digest}")
    stored.unlink()
    stored.mkdir()
    assert_problem(gateway.fetch(f"/v1/blobs/{digest}", "agent"), 503)


def test_a_page_of_another_origin_cannot_use_the_session(gateway):
    given = gateway.request("POST", "/v1/session").headers["set-cookie"]
    gateway.http.cookies.clear()
    assert "HttpOnly" in given
    assert "SameSite=strict" in given
    cookie, neighbour = {"Cookie": given.partition(";")[0]}, f"http://127.0.0.1:{gateway.port + 1}"

    def status(method, **headers):
        path = "/v1/status" if method == "GET" else "/v1/session"
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return gateway.http.request(method, path, headers=cookie | named).status_code

    assert (status("GET"), status("DELETE", origin=gateway.url)) == (200, 204)
    assert status("DELETE") == status("DELETE", origin=neighbour) == status("DELETE", origin="null") == 403
    assert status("GET", origin=neighbour) == status("GET", sec_fetch_site="same-site") == 403
    with gateway.socket("cluster", additional_headers=cookie, origin=gateway.url) as socket:
        assert receive(socket)["type"] == "snapshot"
    with (
        pytest.raises(InvalidStatus, match="403"),
        gateway.socket("cluster", additional_headers=cookie, origin=neighbour),
    ):
        pass
    assert gateway.http.get("/v1/status", params={"token": secret("root")}).status_code == 401
