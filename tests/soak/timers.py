"""The quick soak's timers and retention periods: what takes minutes to days in production takes seconds.

Rota has no switch for most of these, so they are patched inside each role before it starts.
"""

import os
import sys
from pathlib import Path

from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType

from rota.streams.kafka.admin import Admin
from rota.streams.kafka.topics import JOURNAL, PLANS

# Python imports `sitecustomize` at its start, so this also reaches the exporter, which a processor starts.
_SITECUSTOMIZE = """
import sys
if {"processor", "gateway", "agent", "rota.streams.export"} & set(sys.orig_argv):
    try:
        from tests.soak.timers import shorten_in_this_process
        shorten_in_this_process()
    except Exception as error:  # Python would print it and go on
        sys.exit(f"The timers were not shortened: {error!r}")
"""

BROKER_SETTINGS = {
    "connections.max.idle.ms": 12_000,
    "log.cleaner.backoff.ms": 2000,
    "log.initial.task.delay.ms": 2000,
    "log.retention.check.interval.ms": 2000,
    "log.segment.delete.delay.ms": 1000,
    "offsets.retention.check.interval.ms": 5000,
    "offsets.retention.minutes": 1,
    "producer.id.expiration.check.interval.ms": 1000,
    "producer.id.expiration.ms": 10_000,
}
_TOPIC_SETTINGS = {"retention.ms": 10_000, "segment.ms": 5000, "delete.retention.ms": 5000}
_LIBRDKAFKA_SETTINGS = {"topic.metadata.refresh.interval.ms": 3000}
_LIBRDKAFKA_CONSUMER_SETTINGS = {"max.poll.interval.ms": 6000, "session.timeout.ms": 6000}
_FAUST_SETTINGS = {
    "broker_commit_interval": 4,  # Faust's check for a stalled consumer first runs after five of these
    "broker_commit_livelock_soft_timeout": 3,
    "consumer_connections_max_idle_ms": 5000,
    "producer_connections_max_idle_ms": 5000,
    "producer_metadata_max_age_ms": 3000,
    "stream_processing_timeout": 3,
}
_FAUST_POLL_LIMIT_SECONDS = 1000
_POLL_LIMIT_SPEEDUP = 100
_CONSTANTS = {
    "rota.agents.files.disk.manager.COLLECT_SECONDS": 20.0,
    "rota.agents.files.disk.manager.FIRST_COLLECT_SECONDS": 5.0,
    "rota.api.ingest.log_archiver.BATCH_SECONDS": 5.0,
    "rota.api.ingest.log_archiver.SURVEY_SECONDS": 20.0,
    "rota.api.ingest.recorder.CHECKPOINT_FACTS": 100,
    "rota.api.server.run.KEEP_ALIVE_SECONDS": 5,
    "rota.api.stores.series.FINE_SECONDS": 20.0,
    "rota.api.stores.series.MEAN_SECONDS": 10.0,
    "rota.api.commands.access_log.WINDOW_SECONDS": 3.0,
    "rota.api.queries.workers.IDLE_SECONDS": 1.0,
    "rota.projections.apply.cluster.REMEMBERED_COMMANDS": 16,
    "rota.projections.resources.EXPIRY_SECONDS": 36.0,
    "rota.scheduler.lifecycle.timers.KEEP_FINISHED_SECONDS": 6.0,
    "rota.streams.apps.telemetry.SWEEP_SECONDS": 3.0,
    "rota.streams.memory.RELEASE_EVERY_SECONDS": 5.0,
}


def shorten_retention(kafka):
    """Shorten the retention of every topic but the journal, which is kept for ever."""
    entries = [
        ConfigEntry(key, str(value), incremental_operation=AlterConfigOpType.SET)
        for key, value in _TOPIC_SETTINGS.items()
    ]
    topics = [
        ConfigResource(ResourceType.TOPIC, kafka.topic(topic), incremental_configs=entries)
        for topic in PLANS.keys() - {JOURNAL}
    ]
    admin = Admin(kafka)
    for altered in admin.client.incremental_alter_configs(topics).values():
        altered.result()


def shorten_in_roles(folder):
    """Shorten the timers in every role that this process starts from now on."""
    (folder / "sitecustomize.py").write_text(_SITECUSTOMIZE)
    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, (folder, Path(__file__).parents[2])))


def shorten_in_this_process():
    from unittest.mock import patch  # patch() fails if a constant has been renamed

    from rota.streams.kafka import config, tail

    client_config, consumer_config = config.client_config, tail.consumer_config
    config.client_config = lambda *given: client_config(*given) | _LIBRDKAFKA_SETTINGS
    tail.consumer_config = lambda *given, **named: (
        consumer_config(*given, **named) | _LIBRDKAFKA_CONSUMER_SETTINGS
    )
    packages = ("rota.projections.", "rota.streams.memory.")
    packages += ("rota.agents.",) if "agent" in sys.orig_argv else ()
    packages += ("rota.api.",) if "gateway" in sys.orig_argv else ()
    packages += ("rota.scheduler.", "rota.streams.") if "processor" in sys.orig_argv else ()
    for name, value in _CONSTANTS.items():
        if name.startswith(packages):
            patch(name, value).start()
    if "processor" in sys.orig_argv:
        _shorten_faust()


def _shorten_faust():
    from rota.streams.apps import adapter

    make = adapter.App

    def make_with_short_timers(name, **settings):
        limit_s = settings.get("broker_max_poll_interval", _FAUST_POLL_LIMIT_SECONDS) / _POLL_LIMIT_SPEEDUP
        return make(name, **settings | _FAUST_SETTINGS | {"broker_max_poll_interval": limit_s})

    adapter.App = make_with_short_timers
