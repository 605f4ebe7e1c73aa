"""The process that calls Apprise: one `Request` on standard input, and a list of `Answer` on standard output.

It is a process so that a service that hangs can be given up, and so that Apprise's logging, which quotes URLs, reaches
no log. It also keeps Apprise out of the gateway's memory.
"""

import logging
import re
import signal
import sys

import apprise
from apprise.conversion import convert_between

from rota.api.notifications.markup import inert
from rota.api.notifications.message import Answer, Message, Request
from rota.schemas.base import codec

MAX_LIFE_SECONDS = 25
"""Ends this process if its gateway has died, before another gateway takes the message over."""
_VERBATIM = ("mailto", "json", "xml", "form")
"""The schemes of mail and of plain webhooks, which know no mentions, and so get the text unchanged."""
_CAUSES = {
    r"certificate verify failed": "its TLS certificate is not trusted",
    r"\[SSL": "the TLS handshake failed",
    r"refused": "it refused the connection or the message",
    r"name or service not known|name resolution|no address associated": "its host name is not known",
    r"timed out": "it did not answer in time",
    r"unreachable|no route": "its host cannot be reached",
}


class _Collector(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.texts: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING or "Exception" in str(record.msg):
            self.texts.append(record.getMessage())


def cause_in(logged: str) -> str:
    """Why a message failed, going by Apprise's log. Of that log's own text, only a status code is passed on."""
    if status := re.search(r"\berror=([1-5]\d\d)\b", logged):
        return f"it answered with the HTTP status {status[1]}"
    if status := re.search(r"\(([45]\d\d), b['\"]", logged):
        return f"it answered with the SMTP status {status[1]}"
    found = (cause for pattern, cause in _CAUSES.items() if re.search(pattern, logged, re.IGNORECASE))
    return next(found, "it did not take the message")


def body_of(message: Message, service: apprise.NotifyBase, verbatim: bool) -> str:
    """The message's lines, and as many of its log's last lines as the service has room for."""
    heading, log = message.log[:1], message.log[1:]
    target = service.resolve_format(apprise.NotifyFormat.TEXT)
    room = service.body_maxlen - (0 if service.title_maxlen > 0 else 2 * len(message.title))
    while True:
        text = "\n".join([*message.lines, *(["", *heading, *log] if log else [])])
        text = text if verbatim else inert(text)
        converted = convert_between(apprise.NotifyFormat.TEXT, target, text)  # type: ignore[no-untyped-call]
        if not log or len(converted) <= room:
            return text
        log = log[1:]


def _answer(url: str, message: Message | None, collector: _Collector) -> Answer:
    client = apprise.Apprise(asset=apprise.AppriseAsset(app_id="Rota", app_desc="Rota", async_mode=False))
    service = client.instantiate(url, asset=client.asset)
    if service is None or not client.add(service):
        return Answer(error="Apprise does not understand its URL")
    name = str(service.service_name)
    if message is None:
        return Answer(name)
    verbatim = url.partition("://")[0].lower().removesuffix("s") in _VERBATIM
    sent = client.notify(
        body_of(message, service, verbatim),
        message.title if verbatim else inert(message.title),
        apprise.NotifyType(message.severity),
        apprise.NotifyFormat.TEXT,
    )
    return Answer(name, None if sent else cause_in("\n".join(collector.texts)))


def main() -> None:
    signal.alarm(MAX_LIFE_SECONDS)
    request, collector = codec.decode(sys.stdin.buffer.read(), Request), _Collector()
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    logger = logging.getLogger("apprise")
    logger.setLevel(logging.DEBUG)
    logger.addHandler(collector)
    answers.write(codec.encode([_answer(url, request.message, collector) for url in request.urls]))
    answers.flush()


if __name__ == "__main__":
    main()
