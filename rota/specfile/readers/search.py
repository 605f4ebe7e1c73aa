"""The readers of `search` and the keys that go with it."""

import math
from typing import Literal, cast

from rota.schemas.base.units import quote
from rota.schemas.spec.grid import Span, Values
from rota.schemas.spec.search import Choices, Distribution, Floats, Integers, Pruning
from rota.specfile.document import Document, Invalid
from rota.specfile.readers import axes, values
from rota.specfile.readers.values import under

MAX_CHOICES = 1000
MAX_MAGNITUDE = 1e100
EXAMPLE = "{lr: {log: [1e-5, 1]}, dropout: {uniform: [0, 0.5]}, layers: 2..8, act: [relu, gelu]}"


def space(value: Document) -> dict[str, Distribution]:
    given = values.mapping(value, EXAMPLE)
    if not 0 < len(given) <= axes.MAX_AXES:
        raise Invalid(f"a search needs from 1 to {axes.MAX_AXES} parameters; write it like {EXAMPLE}")
    return {
        under(name, values.identifier, name): under(name, _distribution, each) for name, each in given.items()
    }


def metric(value: Document) -> str:
    name = values.word(value)
    if name in ("step", "progress") or len(name) > 128:
        raise Invalid(f"{quote(name)} cannot be a metric; name one that the job reports, such as loss")
    return name


def pruning(value: Document) -> Pruning | None:
    if not isinstance(value, dict):
        if values.word(value).lower() in ("median", "halving"):
            return pruning({"pruner": value})
        return Pruning() if values.boolean(value) else None
    values.only_keys(value, ("pruner", "first_step"))
    pruner = under("pruner", values.choice("median", "halving"), value.get("pruner", "median"))
    first_step = under("first_step", values.whole(0), value.get("first_step", "0"))
    return Pruning(cast(Literal["median", "halving"], pruner), first_step)


def _distribution(value: Document) -> Distribution:
    if isinstance(value, dict):
        values.only_keys(value, ("log", "uniform"))
        if len(value) != 1:
            raise Invalid("give one scale, like {log: [1e-5, 1]} or {uniform: [0, 0.5]}")
        ((scale, bounds),) = value.items()
        return under(scale, lambda given: _range(given, scale == "log"), bounds)
    if not value:
        raise Invalid("this parameter has no values; give at least one")
    if isinstance(value, list):
        if len(value) > MAX_CHOICES:
            raise Invalid(f"a parameter can list {MAX_CHOICES:,} values; use a range for more")
        return Choices(values.listed(values.text)(value))
    axis = axes.range_or_value("", values.text(value), "{uniform: [0, 0.5]} for fractions")
    return Choices(axis.values) if isinstance(axis, Values) else _integers(axis, log=False)


def _range(value: Document, log: bool) -> Distribution:
    if isinstance(value, str) and isinstance(
        axis := axes.range_or_value("", value, "[0, 0.5] for fractions"), Span
    ):
        if log and axis.step != 1:
            raise Invalid("a log scale has no step; write it like 16..512")
        low, high = float(axis.first), float(axis.last)
        found: Distribution = _integers(axis, log)
    elif isinstance(value, list) and len(value) == 2:
        low, high = (under(at, _number, each) for at, each in enumerate(value))
        found = Floats(low, high, log)
        if low >= high:
            raise Invalid(f"the range from {value[0]} to {value[1]} is empty; write the lower bound first")
    else:
        raise Invalid("give the two bounds, like [1e-5, 1]; or 16..512 for whole numbers")
    if log and low <= 0:
        raise Invalid("a log scale cannot reach 0; start it above, such as at 1e-7, or use `uniform`")
    return found


def _integers(axis: Span, log: bool) -> Integers:
    return Integers(axis.first, axis.first + (len(axis) - 1) * axis.step, axis.step, log)


def _number(value: Document) -> float:
    try:
        number = float(values.word(value))
    except ValueError:
        number = math.nan
    if not abs(number) <= MAX_MAGNITUDE:
        raise Invalid(f"{values.describe(value)} is not a number; write it like 0.001 or 1e-3")
    return number
