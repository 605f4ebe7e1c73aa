"""Generate a command-line flag for each server setting."""

from collections.abc import Callable
from typing import Any, TypeVar

import click
from msgspec import inspect

from rota.config import Settings
from rota.config.catalog import CLASSES, by_key
from rota.config.load import Setting

F = TypeVar("F", bound=Callable[..., Any])


class Sectioned(click.Command):
    """A command whose help lists its own options first, and then each role's settings in a section."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        titles = {key: title for title, cls in reversed(CLASSES.items()) for key in by_key(cls)}
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                sections.setdefault(titles.get(parameter.name or "", "Options"), []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)


def settings_options(*classes: type[Settings], only: tuple[str, ...] = ()) -> Callable[[F], F]:
    """Add an option for each setting. Values arrive as text, or None if not given, for `load` to convert."""

    def decorate(command: F) -> F:
        for setting in reversed(by_key(*classes).values()):
            if not setting.secret and (not only or setting.key in only):
                command = _option(setting)(command)
        return command

    return decorate


def _option(setting: Setting) -> Callable[[F], F]:
    if isinstance(setting.default, bool):
        flag = f"{setting.flag}/--no-{setting.flag[2:]}" if setting.default else setting.flag
        return click.option(flag, setting.key, is_flag=True, default=None, help=setting.description)
    default = "" if setting.default in (None, "", (), 0) else f" Default: {setting.default}."
    return click.option(
        setting.flag,
        setting.key,
        multiple=setting.repeats,
        metavar=_placeholder(inspect.type_info(setting.type)),
        help=setting.description + default,
    )


def _placeholder(kind: inspect.Type) -> str:
    match kind:
        case inspect.Metadata(type=inner) | inspect.VarTupleType(item_type=inner):
            return _placeholder(inner)
        case inspect.UnionType(types=types):
            return _placeholder(types[0])
        case inspect.LiteralType(values=values):
            return "|".join(map(str, values))
        case inspect.IntType() | inspect.FloatType():
            return "N"
    return "PATH" if isinstance(kind, inspect.CustomType) else "TEXT"
