"""A real SMTP server and a real webhook on loopback, which keep what they receive."""

import json
import threading
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller

from tests.support.waiting import free_port, until

SECRET = "hush-hush"
"""Part of each receiver's URL, which must appear nowhere."""


class Webhook:
    """Takes Apprise's JSON. It answers with `status`, and only once `answering` is set."""

    def __init__(self):
        self.messages, self.requests, self.status = [], [], 200
        self.answering = threading.Event()
        self.answering.set()
        hook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                hook.requests.append(body)
                hook.answering.wait()
                if (status := hook.status) == 200:
                    hook.messages.append(body)
                self.send_response(status)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # a sender that was killed has closed its connection
        self.url = f"json://127.0.0.1:{self._server.server_port}/{SECRET}"

    def titled(self, text):
        return [each for each in self.messages if text in each["title"]]

    def wait_for(self, text, timeout=90):
        return until(lambda: self.titled(text), timeout, message=lambda: f"{text} in {self.messages}")[0]

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()


class MailServer:
    """Keeps each mail as an `EmailMessage`."""

    def __init__(self):
        self.messages = []
        port = free_port()
        self._controller = Controller(self, "127.0.0.1", port, server_hostname="localhost", ready_timeout=60)
        self.url = f"mailto://127.0.0.1:{port}?from={SECRET}@rota.test&to=ada@rota.test"

    async def handle_DATA(self, server, session, envelope):
        self.messages.append(message_from_bytes(envelope.content, policy=policy.default))
        return "250 OK"

    def wait_for(self, text, timeout=90):
        def found():
            return [each for each in self.messages if text in each["Subject"]]

        return until(found, timeout, message=lambda: f"{text} in {[m['Subject'] for m in self.messages]}")[0]

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()
