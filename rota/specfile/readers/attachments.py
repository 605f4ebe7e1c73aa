"""`submission.attachments`: the private blobs that a client has uploaded for the jobs of each group."""

import re

from rota.schemas.spec.experiment import MAX_JOBS, Attachment
from rota.specfile.document import Document, Invalid
from rota.specfile.readers import values
from rota.specfile.readers.values import under

MAX_NAMES = 16
MAX_BLOBS = 10_000
EXAMPLE = "{main: {ROTA_DATA: [[DIGEST, 10]]}}"


def by_group(value: Document) -> dict[str, dict[str, list[Attachment]]]:
    return {group: under(group, _by_name, each) for group, each in values.mapping(value, EXAMPLE).items()}


def _by_name(value: Document) -> dict[str, list[Attachment]]:
    given = values.mapping(value, EXAMPLE)
    if len(given) > MAX_NAMES or not all(re.fullmatch(r"ROTA_[A-Z_]{1,60}", name) for name in given):
        raise Invalid(f"a job can have {MAX_NAMES} attachments, whose names start with ROTA_")
    return {name: under(name, _blobs, each) for name, each in given.items()}


def _blobs(value: Document) -> list[Attachment]:
    is_pairs = isinstance(value, list) and all(isinstance(each, list) and len(each) == 2 for each in value)
    if not is_pairs or len(value) > MAX_BLOBS:
        raise Invalid(f"list up to {MAX_BLOBS:,} pairs of a digest and how many jobs get it, like {EXAMPLE}")
    return [Attachment(values.digest(blob), values.whole(1, MAX_JOBS)(jobs)) for blob, jobs in value]
