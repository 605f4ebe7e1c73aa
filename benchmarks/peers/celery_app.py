"""The Celery app. Its Redis keeps nothing on disk, and its messages are acknowledged before the work."""

import os

from celery import Celery

from benchmarks.peers import work


def make_app(url):
    app = Celery("peers", broker=url, backend=url, set_as_current=False)
    app.conf.update(worker_prefetch_multiplier=64, worker_disable_rate_limits=True)
    app.task(work.run_nothing, name="run_nothing")
    app.task(work.read_clock, name="read_clock")
    return app


app = make_app(os.environ.get("PEERS_REDIS"))
