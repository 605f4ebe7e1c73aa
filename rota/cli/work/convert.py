"""`rota convert`: rewrite another system's file as an experiment file."""

import os
import sys
from pathlib import Path

import click
import yaml

from rota.cli.display.output import json_option, note, print_json
from rota.cli.errors import Failure
from rota.cli.work.submit import executor_option, warn
from rota.specfile.files import load_file
from rota.specfile.foreign import FORMATS


@click.command()
@click.argument("file", type=click.Path(path_type=Path, allow_dash=True, readable=False))
@click.option(
    "--format",
    "format_name",
    type=click.Choice(list(FORMATS)),
    help="Default: detected from the file's keys.",
)
@executor_option
@json_option
def convert(file: Path, format_name: str | None, executors: tuple[str, ...], as_json: bool) -> None:
    """Print a JQueuer or MLComp file as a Rota experiment. Save it beside the original.

    \b
    Example:
      rota convert dag.yml --executor catalyst='python train.py' > experiment.yaml
    """
    draft = load_file(file, (), format_name, executors)
    if "format" not in draft.spec.tags:
        raise Failure(f"{file} is a Rota experiment already; `rota submit` takes it as it is.")
    document = {key: value for key, value in draft.document.items() if key not in ("submission", "jobs")}
    if draft.code is not None:
        document["code"] = os.path.relpath(draft.code, file.absolute().parent)
    document["jobs"] = draft.document["jobs"]
    warn(draft.warnings)
    for name in draft.ignore_files:
        if draft.code is not None and (draft.code / name).exists():
            note(f"warning: an experiment file does not honour {name}; copy it to .rotaignore.")
    if as_json:
        print_json(document)
    else:
        sys.stdout.write(yaml.dump(document, Dumper=_AsTyped, sort_keys=False, allow_unicode=True, width=110))


class _AsTyped(yaml.SafeDumper):
    """A YAML dumper that does not quote numeric strings, since Rota reads every scalar as text anyway."""

    yaml_implicit_resolvers = {}

    def ignore_aliases(self, data: object) -> bool:
        return True
