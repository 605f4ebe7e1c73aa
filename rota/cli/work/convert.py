"""`rota convert`: rewrite another system's file as an experiment file."""

import os
import sys
from pathlib import Path

import click
import yaml

from rota.cli.display.output import json_option, note, print_json
from rota.cli.errors import Failure
from rota.cli.work.submit import executor_option, warn
from rota.specfile import from_document
from rota.specfile.document import Document, from_python
from rota.specfile.files import load_file
from rota.specfile.foreign import FORMATS


@click.command()
@click.argument("file", type=click.Path(path_type=Path, allow_dash=True, readable=False))
@click.option(
    "--format",
    "format_name",
    type=click.Choice([*FORMATS, "slurm"]),
    help="Default: detected from the file.",
)
@executor_option
@json_option
def convert(file: Path, format_name: str | None, executors: tuple[str, ...], as_json: bool) -> None:
    """Print a Slurm batch script, or a JQueuer or MLComp file, as a Rota experiment. Save it beside the original.

    \b
    Example:
      rota convert job.sh > experiment.yaml
      rota convert dag.yml --executor catalyst='python train.py' > experiment.yaml
    """
    if format_name == "slurm" or (format_name is None and _is_batch_script(file)):
        document = _from_batch_script(file)
    else:
        document = _from_experiment(file, format_name, executors)
    if as_json:
        print_json(document)
    else:
        sys.stdout.write(yaml.dump(document, Dumper=_AsTyped, sort_keys=False, allow_unicode=True, width=110))


def _is_batch_script(file: Path) -> bool:
    if not file.is_file():  # a pipe can be read only once
        return False
    with file.open("rb") as opened:
        start = opened.read(64 * 1024).replace(b"\0", b"")
    return b"#SBATCH" in start or start.lstrip(b"\xef\xbb\xbf\xff\xfe").startswith(b"#!")


def _from_batch_script(file: Path) -> dict[str, Document]:
    from rota.slurm.errors import SlurmError
    from rota.slurm.submission import convert, script

    try:
        with click.open_file(str(file), "rb") as opened:
            text = os.fsencode(script.read(opened)).decode(errors="surrogateescape")  # UTF-8 in any locale
        mapping, warnings = convert.convert(text, "job" if str(file) == "-" else file.stem)
    except SlurmError as error:
        raise Failure(f"{file}: {str(error).rstrip('.!')}.") from None
    from_document(document := from_python(mapping))
    warn(warnings)
    return dict(document)


def _from_experiment(file: Path, format_name: str | None, executors: tuple[str, ...]) -> dict[str, Document]:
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
    return document


class _AsTyped(yaml.SafeDumper):
    """A YAML dumper that does not quote numeric strings, since Rota reads every scalar as text anyway."""

    yaml_implicit_resolvers = {}

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)
