"""A TCP proxy in front of a gateway. It counts bytes, and can slow them or stop them in the middle of a transfer."""

import math
import socket
import threading
import time
from contextlib import suppress

from tests.support.waiting import until

CHUNK_BYTES = 1 << 16


class Proxy:
    """A running proxy. `moved` counts the bytes passed, in both directions and over all connections."""

    def __init__(self, port, listen="127.0.0.1", bytes_per_s=math.inf, listener=None):
        """Forward connections to a port of 127.0.0.1. The rate limit applies to each connection."""
        self.moved = 0
        self._port = port
        self._bytes_per_s = bytes_per_s
        self._limit = math.inf
        self._changed = threading.Condition()
        self._sockets = set()
        self._listener = listener or socket.create_server((listen, 0))
        self.url = f"http://{listen}:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        _shut(self._listener)
        self._listener.close()
        self.disconnect()
        self.release()

    def hold_after(self, size):
        """Count from zero, and pass nothing on once this many bytes have gone through."""
        with self._changed:
            self.moved, self._limit = 0, size

    def wait_until_held(self):
        until(lambda: self.moved >= self._limit, 100, message=lambda: f"only {self.moved} bytes have moved")

    def release(self):
        with self._changed:
            self._limit = math.inf
            self._changed.notify_all()

    def disconnect(self):
        """Break every connection that is open."""
        for each in list(self._sockets):
            _shut(each)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        with client, suppress(OSError), socket.create_connection(("127.0.0.1", self._port)) as server:
            self._sockets |= {client, server}
            answers = threading.Thread(target=self._copy, args=(server, client), daemon=True)
            answers.start()
            self._copy(client, server)
            answers.join()
            self._sockets -= {client, server}

    def _copy(self, source, target):
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(CHUNK_BYTES):
                with self._changed:
                    self._changed.wait_for(lambda: self.moved < self._limit)
                    self.moved += len(data)
                target.sendall(data)
                if self._bytes_per_s < math.inf:
                    time.sleep(len(data) / self._bytes_per_s)
        _shut(source)
        _shut(target)


def _shut(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
