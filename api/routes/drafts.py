"""The dry run of an experiment file's text, and the text from which to edit an earlier experiment."""

from itertools import islice

from msgspec.structs import replace
from starlette.responses import PlainTextResponse, Response

from rota.api.problems import Problem
from rota.api.routes.submissions import default_project_of
from rota.api.web import dependencies
from rota.api.web.context import RequestContext
from rota.api.web.routing import Routes
from rota.scheduler.commands.submit import checked
from rota.scheduler.explain.reasons import never_fits
from rota.schemas.base.units import listed
from rota.schemas.http.drafts import MAX_DRAFT_CHARACTERS, Draft, DraftError, DryRun
from rota.schemas.journal.facts import Outcome
from rota.schemas.spec import sharing
from rota.schemas.spec.experiment import ExperimentSpec, Shape
from rota.specfile import Invalid, files, pasted, writing

routes = Routes()

MAX_GROUPS = 500
"""The policy is checked on the event loop, one group at a time."""
MAX_CHANGES = 50
_USE_THE_COMMAND = "edit and submit it with `rota submit`"


def _editable(context: RequestContext, number: int) -> ExperimentSpec:
    experiment = context.gateway.present().experiment(number)
    context.require_owner(experiment)
    if len(experiment.spec.groups) > MAX_GROUPS:
        raise Problem(
            422, f"Experiment {number} has over {MAX_GROUPS} entries under `jobs`; {_USE_THE_COMMAND}."
        )
    spec = sharing.expand(experiment.spec)
    if any(group.attachments for group in spec.groups.values()):
        raise Problem(
            422,
            f"A program made experiment {number} with files of its own; rerun it as it is, or run that again.",
        )
    return spec


def _text(spec: ExperimentSpec) -> str:
    """The file as it was submitted, unless it was in another system's format."""
    return spec.source if spec.source is not None and "format" not in spec.tags else writing.text_of(spec)


@routes.get("/v1/experiments/{experiment}/draft", "member", media="text/plain")
async def show_draft(context: RequestContext) -> Response:
    """Get a file from which to edit an experiment: the one submitted, or else one written from its jobs."""
    spec = _editable(context, (await context.ref()).experiment)
    if len(text := await context.in_worker(_text, spec)) > MAX_DRAFT_CHARACTERS:
        raise Problem(422, f"Its file has over {MAX_DRAFT_CHARACTERS:,} characters; {_USE_THE_COMMAND}.")
    return PlainTextResponse(text)


def _load(text: str, base: ExperimentSpec | None) -> files.Draft | DraftError:
    try:
        draft = pasted.load_text(text.replace("\r\n", "\n"), base)
    except Invalid as error:
        line, error.line = error.line, None
        return DraftError(str(error), line)
    if len(draft.spec.groups) > MAX_GROUPS:
        return DraftError(f"It has over {MAX_GROUPS} entries under `jobs`; use a grid, or `rota submit`.")
    return draft


def _changes(base: ExperimentSpec, spec: ExperimentSpec) -> list[str]:
    return list(islice(writing.differences(base, spec), MAX_CHANGES))


@routes.post("/v1/drafts", max_bytes=6 * MAX_DRAFT_CHARACTERS)
async def dry_run(context: RequestContext, body: Draft) -> DryRun:
    """Check the text of an experiment file against the keys, the policy and the nodes, and submit nothing."""
    base = _editable(context, await context.experiment_number(str(body.based_on))) if body.based_on else None
    draft = await context.in_worker(_load, body.text, base)
    if isinstance(draft, DraftError):
        return DryRun(error=draft)
    spec = draft.spec
    if not draft.document.get("project"):
        spec = replace(spec, project=default_project_of(context) or spec.project)
    if not context.actor.sees(spec.project):
        allowed = listed(context.actor.projects)
        return DryRun(
            error=DraftError(f"You cannot submit to {spec.project}; set `project` to one of {allowed}.")
        )
    try:
        action = await dependencies.submission(context, spec)
    except Problem as problem:
        return DryRun(error=DraftError(problem.detail))
    state = context.gateway.state
    if isinstance(admitted := checked(state, context.actor, action), Outcome):
        return DryRun(error=DraftError(admitted.message))
    shapes: dict[Shape, str] = {group.shape: name for name, group in admitted.groups.items()}
    too_large = [
        f"No present node can ever take {name}: {reason}. It would wait for one to join."
        for shape, name in islice(shapes.items(), 20)
        if (reason := never_fits(state, shape))
    ]
    return DryRun(
        document=draft.document,
        name=admitted.name,
        project=admitted.project,
        jobs=sum(group.size for group in admitted.groups.values()),
        warnings=[*draft.warnings, *too_large],
        changes=await context.in_worker(_changes, base, admitted) if base else [],
    )
