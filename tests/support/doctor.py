"""Conditions for `rota doctor` to find, and ways to read what it found."""

from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from rota.streams.kafka.admin import Admin


def other_machine(folder, clock_s=0, release=None):
    """The variables of a process whose clock is wrong by `clock_s`, and whose installed Rota is `release`."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "sitecustomize.py").write_text(
        f"import time\nreal = time.time\ntime.time = lambda: real() + {clock_s}\n"
    )
    if release:
        (metadata := folder / f"rota-{release}.dist-info").mkdir()
        (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: rota\nVersion: {release}\n")
    return {"PYTHONPATH": str(folder)}


def set_topic(kafka, topic, settings):
    entries = [
        ConfigEntry(key, str(value), incremental_operation=AlterConfigOpType.SET)
        for key, value in settings.items()
    ]
    admin = Admin(kafka)
    resource = ConfigResource(ConfigResource.Type.TOPIC, kafka.topic(topic), incremental_configs=entries)
    admin.client.incremental_alter_configs([resource])[resource].result()


def amiss(diagnosis):
    """The findings of a JSON diagnosis that are neither `ok` nor `skipped`, by code."""
    return {each["code"]: each for each in diagnosis["findings"] if each["severity"] not in ("ok", "skipped")}
