"""The file operations that take outputs off this node: streaming them to a receiver, and evacuating them."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from http import HTTPStatus

from rota.agents.files.folders import ExperimentFolder, own_entries
from rota.agents.files.gateway_client import GatewayConnection, GatewayRefused
from rota.agents.files.outputs import Outputs
from rota.agents.files.storing import FolderCopy, stamps_of
from rota.agents.owner import Owner, acting_as
from rota.fs.frames import End, Failed, Missing, Waiting, pack
from rota.fs.listing import Selection, list_folder, make_links_relative, opened_folder
from rota.fs.sending import batched, from_disk, send_folder
from rota.schemas.base import codec
from rota.schemas.base.ids import Ref
from rota.schemas.http.outputs import LOOSE_FILES, Entry, JobAttempt, Transfer
from rota.schemas.messages.reports import OutputsStored
from rota.schemas.spec.search import BEST_SUFFIX


def send_files(
    connection: GatewayConnection, digest: str, folder: ExperimentFolder, owner: Owner | None
) -> str | None:
    """Returns the blob that holds the stream, if it could not be handed to its receiver directly."""
    try:
        connection.download(digest, content := io.BytesIO())
        transfer = codec.decode(content.getvalue(), Transfer)
        selection = Selection(transfer.request.only)
        with acting_as(owner):
            return connection.deliver(digest, batched(_stream(transfer, folder, selection)))
    except GatewayRefused as refusal:
        if refusal.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
            raise
    return None  # the receiver has gone


def _stream(transfer: Transfer, folder: ExperimentFolder, selection: Selection) -> Iterator[bytes]:
    request = transfer.request
    yield pack(Waiting(transfer.id))
    for each in request.jobs + [JobAttempt(LOOSE_FILES, 1)] * request.loose_files:
        try:
            with ExitStack() as stack:
                listed = _list(stack, folder, each, set(transfer.groups), request.exact)
                if listed is None:
                    yield pack(Missing(each.job))
                    continue
                descriptor, entries = listed
                make_links_relative(entries, folder.path, each.job)
                yield from send_folder(each.job, selection.narrow(entries), request, from_disk(descriptor))
        except (OSError, ValueError) as error:
            cause = f"{error.filename!a}: {error.strerror}" if isinstance(error, OSError) else error
            yield pack(
                Failed(f"{request.node} cannot read the outputs of {each.job}: {cause}."[:2000], "refused")
            )
            return
    yield pack(End())


def _list(
    stack: ExitStack, folder: ExperimentFolder, wanted: JobAttempt, groups: set[str], exact: bool = False
) -> tuple[int, list[Entry]] | None:
    """The open folder that holds what an attempt wrote, and its entries. None if that is not here."""
    if wanted.job == LOOSE_FILES:
        top = stack.enter_context(opened_folder(folder.find()))
        if top is None:
            return None
        entries = list_folder(top, lambda name: Ref.of(0, name).group in groups)
        # A link `GROUP.best` is Rota's own, and is out of date on some nodes once a search has been extended.
        links = {os.fsencode(group + BEST_SUFFIX) for group in groups}
        return top, [entry for entry in entries if entry.kind != "link" or entry.path not in links]
    with folder.locked("replace"):
        found = folder.job(wanted.job).find(wanted.attempt, exact)
        descriptor = found and stack.enter_context(opened_folder(found.path))
    return (
        None if found is None or descriptor is None else (descriptor, own_entries(descriptor, found.borrowed))
    )


def evacuate(
    connection: GatewayConnection,
    operation_id: str,
    node: str,
    position: int,
    outputs: Outputs,
    owner_of: Callable[[str], Owner | None],
    report: Callable[[OutputsStored], None],
) -> None:
    """Store all outputs that only this node holds. Each job's are reported at once, so a retry skips them."""
    for held in (each for page in connection.only_on_node(node, position) for each in page):
        folder = outputs.folder(held.experiment, held.root.outputs, held.root.submitted_at)
        with acting_as(owner_of(held.root.user)), ExitStack() as stack:
            listed = _list(stack, folder, JobAttempt(held.job, held.attempt), set(held.root.groups))
            if listed is None or (held.job == LOOSE_FILES and not listed[1]):
                continue
            stored = FolderCopy(folder.path, held.job).store(connection, *listed, stamps_of(*listed), set())
        if stored:
            report(OutputsStored(f"{held.experiment}/{held.job}", held.attempt, *stored, True, operation_id))
