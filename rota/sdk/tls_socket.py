"""A TLS socket that the `websockets` library may read on one thread while it writes on another."""

import ssl
import threading
from typing import Any

_WRITE_SECONDS = 15.0


class WriteFirstSocket(ssl.SSLSocket):
    """Holds `recv` back until the first write has ended.

    A TLS 1.3 server sends session tickets just after the handshake. If one thread reads them while another writes the
    request, OpenSSL can leave both waiting until the server closes the connection.
    """

    def do_handshake(self, block: bool = False) -> None:
        self._has_written = threading.Event()
        super().do_handshake(block)

    def sendall(self, data: Any, flags: int = 0) -> None:
        try:
            super().sendall(data, flags)
        finally:
            self._has_written.set()

    def recv(self, buflen: int = 1024, flags: int = 0) -> bytes:
        self._has_written.wait(_WRITE_SECONDS)
        return super().recv(buflen, flags)
