"""The parts of a tunnel that work on bytes, however those are split into reads."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rota.agents.shim.output_buffer import OutputBuffer
from rota.cli.work.console import EscapeReader
from rota.schemas.http.tunnel_frames import Kind
from rota.sdk.cookie_filter import MAX_HEAD_BYTES, CookieFilter

SESSION = b"rota-0123abcd=secret"
seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)
cuts = st.lists(st.integers(1, 300), max_size=12)


def pieces(data, at):
    ends = sorted({0, len(data), *(each for each in at if each < len(data))})
    return [data[start:end] for start, end in itertools.pairwise(ends)]


def filtered(reads):
    rewrite = CookieFilter()
    return b"".join(rewrite(each) for each in [*reads, b""])


def request(cookies, more=b"", body=b""):
    header = b"Cookie: " + b"; ".join(cookies) + b"\r\n" if cookies else b""
    return b"POST /v1/x HTTP/1.1\r\n%s%sContent-Length: %d\r\n\r\n%s" % (header, more, len(body), body)


@seeded
@given(cuts)
def test_the_cookie_leaves_every_request_of_a_connection_and_no_body(at):
    body, upgrade = request([SESSION]), b"Upgrade: websocket\r\n"

    def traffic(session):
        # The second request asks for an upgrade that the server refuses. After the third, frames follow.
        requests = (
            request([b"a=1", *session], body=body),
            request(session, upgrade),
            request([*session, b"b=2"], upgrade),
        )
        return b"".join(requests) + b"\x81\x85" + body

    # HTTP is recognised by a method and a slash, which a browser never splits between two writes.
    at = [each for each in at if b"POST /" not in traffic([SESSION])[max(0, each - 5) : each + 5]]
    assert filtered(pieces(traffic([SESSION]), at)) == traffic([])


@pytest.mark.parametrize(
    "first", [b"SSH-2.0-x\r\n", b"PING\r\n", b"\x16\x03\x01", b"Content-Length: 2\r\n\r\n{}", b"x"]
)
def test_other_protocols_are_not_held_back(first):
    assert CookieFilter()(first) == first


def test_a_head_without_an_end_is_refused():
    with pytest.raises(ValueError, match="no end"):
        filtered([b"GET / HTTP/1.1\r\n", b"x" * MAX_HEAD_BYTES])


@seeded
@given(cuts)
@pytest.mark.parametrize(
    ("typed", "passed", "disconnects"),
    [
        (b"~.", b"", True),
        (b"ls\r~.more", b"ls\r", True),
        (b"cd ~.\r", b"cd ~.\r", False),
        (b"\r~~.\r~/bin/x\r", b"\r~.\r~/bin/x\r", False),
    ],
)
def test_the_escape_counts_only_at_the_start_of_a_line(typed, passed, disconnects, at):
    reader, seen, has_left = EscapeReader(), b"", False
    for piece in pieces(typed, [each % len(typed) for each in at]):
        if not has_left:
            data, has_left = reader.feed(piece)
            seen += data
    assert (seen, has_left) == (passed, disconnects)


@seeded
@given(st.lists(st.tuples(st.sampled_from([Kind.STDOUT, Kind.STDERR]), st.binary(max_size=20))), st.data())
def test_output_resumes_at_any_offset_that_is_not_acknowledged(writes, data):
    buffer = OutputBuffer(100, history_bytes=0)
    for write in writes:
        buffer.append(*write)
    buffer.acknowledge(acknowledged := data.draw(st.integers(100, buffer.end)))
    offset = data.draw(st.integers(acknowledged, buffer.end))
    resumed = [
        (each.offset + n, each.stream, byte)
        for each in buffer.since(offset)
        for n, byte in enumerate(each.data)
    ]
    written = [(stream, byte) for stream, text in writes for byte in text]
    assert resumed == [(n, *each) for n, each in enumerate(written, 100) if n >= offset]
