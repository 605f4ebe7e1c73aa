"""References into other experiments (`after`, and `inputs`), checked with the caller's rights."""

from collections.abc import Iterable

from msgspec.structs import replace

from rota.api.problems import Problem
from rota.api.queries.expiry import require_unexpired
from rota.api.queries.view import find_group, ranked_group
from rota.api.web.context import RequestContext
from rota.scheduler.lifecycle import after
from rota.schemas.base.ids import JobOutcome, Ref
from rota.schemas.messages.commands import Submit
from rota.schemas.spec.experiment import ExperimentSpec, Input
from rota.schemas.spec.search import BEST_SUFFIX

MAX_DEPENDENCIES = 1000
"""The most distinct references to other experiments that one experiment may have."""


def has_any(spec: ExperimentSpec) -> bool:
    return any(group.awaited for group in spec.groups.values())


async def submission(context: RequestContext, spec: ExperimentSpec, rerun_of: int | None = None) -> Submit:
    """The `Submit` command for an experiment, with `last` resolved. Raises Problem for an invalid reference."""
    afters = {text: name for name, group in spec.groups.items() for text in group.after}
    inputs = {
        f"{each.experiment}/{each.job}": name
        for name, group in spec.groups.items()
        for each in group.inputs or ()
        if each.experiment
    }
    if len(afters.keys() | inputs.keys()) > MAX_DEPENDENCIES:
        raise Problem(
            422,
            f"`after` and `inputs` can name {MAX_DEPENDENCIES:,} parts of other experiments; "
            "name whole grids or experiments instead.",
        )
    refs = {text: await _resolve(context, text, f"`after` of {name}") for text, name in afters.items()}
    for text, name in inputs.items():
        refs[text] = ref = await _resolve(context, text, f"`inputs` of {name}")
        if ref.experiment in context.gateway.present().history.removed:
            raise Problem(
                422,
                f"`inputs` of {name}: `rota rm` deleted the files of experiment {ref.experiment}; "
                f"`rota rerun {ref.experiment}` makes them again, under a new id.",
            )
        require_unexpired(context.gateway.present(), ref, 422)

    def resolved(given: Input) -> Input:
        ref = refs.get(f"{given.experiment}/{given.job}")
        return (
            replace(given, job=ref.group, best=True)
            if ref and ref.job != given.job and given.job.endswith(BEST_SUFFIX)
            else given
        )

    groups = {
        name: replace(
            group,
            after=list(dict.fromkeys(str(refs[text]) for text in group.after)),
            after_conditions={str(refs[text]): each for text, each in group.after_conditions.items()},
            inputs=group.inputs and list(map(resolved, group.inputs)),
        )
        for name, group in spec.groups.items()
    }
    return Submit(replace(spec, groups=groups), rerun_of, ended(context, refs.values()))


def ended(context: RequestContext, refs: Iterable[Ref]) -> dict[str, JobOutcome]:
    """The outcomes of the references that have ended.

    A command carries these, because the scheduler may have archived those experiments by the time it arrives.
    """
    present, found = context.gateway.present(), {}
    for ref in sorted(refs, key=lambda ref: ref.experiment):
        if outcome := after.outcome_of(present.experiment(ref.experiment), ref):
            found[str(ref)] = outcome
    return found


async def _resolve(context: RequestContext, text: str, where: str) -> Ref:
    """The jobs that must end before a reference is settled. For `GROUP.best`, that is the whole group."""
    number, _, job = text.partition("/")
    try:
        ref = Ref.of(await context.experiment_number(number), job or None)
        if ref.group is not None:
            experiment = context.gateway.present().experiment(ref.experiment)
            if ranked := ranked_group(experiment, ref):
                return Ref(ref.experiment, ranked.name)
            find_group(experiment, ref)
    except Problem as problem:
        if problem.status != 404:
            raise
        raise Problem(422, f"{where}: {problem.detail}") from None
    return ref
