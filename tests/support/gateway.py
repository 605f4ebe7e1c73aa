"""A real gateway alone, on a journal that the test writes with the real engine. No scheduler answers it."""

import json
import subprocess
import time

import httpx
from websockets.sync.client import connect

from rota.api.auth import token_for
from rota.config.load import to_environment
from rota.schemas.base import codec
from rota.schemas.journal import records
from rota.schemas.messages import commands
from rota.schemas.messages.logs import MAX_CHUNK_BYTES, Chunk
from rota.schemas.spec.policy import Actor
from rota.streams.kafka.producer import Producer
from rota.streams.kafka.topics import JOURNAL, LOGS
from tests.support.cluster import ROTA, clean_environment
from tests.support.core import Core
from tests.support.waiting import free_port, until

ACTORS = {
    "root": Actor("root", "admin"),
    "ada": Actor("ada", "member"),
    "bob": Actor("bob", "member"),
    "vera": Actor("vera", "viewer"),
    "lim": Actor("lim", "member", ("speech",)),
    "agent": Actor("agent", "agent"),
}


def secret(user):
    return f"the-secret-token-of-{user}"


def core_with_tokens(age_s=3600, **options):
    core = Core(**options)
    core.now = time.time() - age_s
    for user, actor in ACTORS.items():
        core.command(commands.CreateToken(token_for(secret(user), actor)))
    return core


class Journal:
    """Writes what `core` has decided to Kafka."""

    def __init__(self, kafka, core):
        self.kafka, self.core = kafka, core
        self.producer = Producer(kafka)
        self._written = 0
        self.claim()

    def claim(self):
        self._epoch = self.producer.submit(JOURNAL, codec.encode(records.Claim("test", time.time()))).result()
        self._sequence = 0

    def write(self):
        fresh, self._written = self.core.facts[self._written :], len(self.core.facts)
        if fresh:
            self.append(fresh)

    def append(self, facts, flush=True):
        for record in records.pack(self._epoch, self._sequence + 1, facts):
            self.producer.send(JOURNAL, record)
            self._sequence += 1
        assert not flush or self.producer.flush(60)

    def log(self, job, data, offset=0, attempt=1, rank=0):
        for start in range(0, len(data), MAX_CHUNK_BYTES):
            piece = data[start : start + MAX_CHUNK_BYTES]
            chunk = Chunk.of(self.core.state.timeline, job, attempt, rank, offset + start, piece)
            self.producer.send(LOGS, codec.encode(chunk), key=job)
            if self.producer.pending > 100:
                self.producer.flush(60)
        assert self.producer.flush(60)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.producer.close()


class Gateway:
    """`rota gateway` as a child process. Requests are root's unless `user` names another of ACTORS."""

    def __init__(self, kafka, home, env=None):
        home.mkdir(parents=True, exist_ok=True)
        self.home, self.port = home, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = clean_environment(home) | to_environment(kafka)
        self.env |= {"ROTA_ADMIN_TOKEN": secret("root"), "ROTA_ADMIN_USER": "root", **(env or {})}
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False)
        self.process = None

    def start(self, path="/readyz"):
        with (self.home / "gateway.log").open("ab") as log:
            command = [*ROTA, "gateway", "--port", str(self.port)]
            self.process = subprocess.Popen(command, env=self.env, stdout=log, stderr=log)

        def answers():
            assert self.process.poll() is None, self.log()
            try:
                return self.http.get(path).is_success
            except httpx.TransportError:
                return False

        if path:
            until(answers, 180, message=self.log)
        return self

    def stop(self):
        self.process.terminate()
        return self.process.wait(30)

    def log(self):
        return (self.home / "gateway.log").read_text()

    def request(self, method, path, user="root", headers=None, **options):
        headers = {"Authorization": f"Bearer {secret(user)}"} | (headers or {})
        return self.http.request(method, path, headers=headers, **options)

    def fetch(self, path, user="root", /, **query):
        return self.request("GET", path, user, params=query or None)

    def get(self, path, user="root", /, **query):
        response = self.fetch(path, user, **query)
        assert response.status_code == 200, f"{response.text}\n{self.log()}"
        return response.json()

    def pages(self, path, user="root", /, **query):
        response = self.fetch(path, user, **query)
        found = [response.json()]
        while "next" in response.links:
            response = self.fetch(response.links["next"]["url"], user)
            found.append(response.json())
        return found

    def socket(self, path, user="root", **options):
        headers = {"Authorization": f"Bearer {secret(user)}"}
        options = {"additional_headers": headers, "max_size": None, "close_timeout": 0.2} | options
        return connect(f"ws://127.0.0.1:{self.port}/v1/ws/{path}", proxy=None, **options)

    def reach(self, written):
        """Write what the core has decided, and wait until this gateway has read it."""
        written.write()
        position = written.core.state.position
        until(lambda: self.get("/v1/status")["position"] >= position, 180, interval=0.01, message=self.log)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        if self.process:
            self.process.kill()
            self.process.wait()


def receive(socket, timeout=30):
    return json.loads(socket.recv(timeout))


def receive_until(socket, condition):
    """The messages up to and including the first that meets the condition."""
    messages = [receive(socket)]
    while not condition(messages[-1]):
        messages.append(receive(socket))
    return messages
