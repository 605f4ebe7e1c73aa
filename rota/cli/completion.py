"""`rota completion`: print the script that completes commands in a shell."""

import click
from click.shell_completion import get_completion_class

from rota.cli.display.output import json_option, print_json
from rota.cli.errors import Failure


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@json_option
@click.pass_context
def completion(context: click.Context, shell: str, as_json: bool) -> None:
    """Print the script that completes commands, flags, references and nodes in a shell.

    \b
    Example:
      eval "$(rota completion bash)"    # in ~/.bashrc
      rota completion fish > ~/.config/fish/completions/rota.fish
    """
    completer = get_completion_class(shell)
    if completer is None:
        raise Failure(f"The installed click cannot complete for {shell}; upgrade it.")
    script = completer(context.find_root().command, {}, "rota", "_ROTA_COMPLETE").source()
    if as_json:
        print_json({"script": script})
    else:
        click.echo(script)
