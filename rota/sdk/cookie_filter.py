"""Keep the dashboard's session cookie from the pages that jobs serve.

A browser sends a cookie to every port of a host. When the gateway is also reached on loopback, a forwarded port
would get the cookie, and the job behind it could act as the user who opened its page.
"""

import re

MAX_HEAD_BYTES = 1 << 20
"""Well above what browsers send."""

_REQUEST_START = re.compile(rb"[!-~]+ /[!-~]*( (H(T(T(P(/(1(\.(\d(\r|\r\n.*)?)?)?)?)?)?)?)?)?)?", re.DOTALL)
"""Any beginning of an HTTP/1 request that reaches as far as its path."""
_SESSION_COOKIE = re.compile(rb"\s*rota-[0-9a-f]{8}=")


class CookieFilter:
    """Removes the cookie from each HTTP/1 request of one connection. Other protocols pass unchanged."""

    def __init__(self) -> None:
        self._head = b""
        self._body_bytes = 0
        self._is_http: bool | None = None
        """None at the start, and after a request to change the protocol: the next bytes decide."""

    def __call__(self, data: bytes) -> bytes:
        """Take the next bytes from the client, and return those to pass on. Raises ValueError for an endless head."""
        if not data:
            return _without_cookie(self._head)
        passed = []
        while data and self._is_http is not False:
            if self._body_bytes:
                passed.append(data[: self._body_bytes])
                data, self._body_bytes = data[len(passed[-1]) :], self._body_bytes - len(passed[-1])
                continue
            data, self._head = self._head + data, b""
            if self._is_http is None and not _REQUEST_START.fullmatch(data):
                self._is_http = False
                break
            head, end, data = data.partition(b"\r\n\r\n")
            if not end:
                if len(head) > MAX_HEAD_BYTES:
                    raise ValueError("the request's headers have no end")
                self._head = head
                break
            passed.append(_without_cookie(head) + end)
            self._expect_after(head.lower())
        return b"".join([*passed, data])

    def _expect_after(self, head: bytes) -> None:
        length = re.search(rb"\r\ncontent-length: *(\d{1,18})", head)
        self._body_bytes = int(length[1]) if length else 0
        # Browsers never send a chunked body over HTTP/1, so that client has no cookie to protect.
        self._is_http = (
            False if b"\r\ntransfer-encoding:" in head else None if b"\r\nupgrade:" in head else True
        )


def _without_cookie(head: bytes) -> bytes:
    def rewrite(header: re.Match[bytes]) -> bytes:
        cookies = header[2].split(b";")
        kept = [cookie for cookie in cookies if not _SESSION_COOKIE.match(cookie)]
        if kept == cookies:
            return header[0]
        return header[1] + b" " + b";".join(kept).strip() if kept else b""

    return re.sub(rb"(\r\ncookie:)([^\r]*)", rewrite, head, flags=re.IGNORECASE)
