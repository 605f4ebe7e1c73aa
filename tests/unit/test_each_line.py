"""`{}` in the command of `rota run --each-line`, run by real shells on a line full of shell syntax."""

import os
import subprocess

import pytest

from rota.cli.work.each_line import LineCommand
from rota.schemas.spec import grid
from rota.specfile import Invalid

LINE = """a  'b' "c" $(touch ran) `touch ran`; touch ran * \\ {} ${line}"""


def run(typed, folder, shell="bash"):
    command = grid.substitute(LineCommand(typed).command, {"line": LINE})
    argv = [shell, "-c", command] if isinstance(command, str) else command
    done = subprocess.run(argv, env={**os.environ, "line": LINE}, cwd=folder, capture_output=True, text=True)
    assert (done.stderr, os.listdir(folder)) == ("", [])
    return done.stdout.replace(LINE, "LINE")


@pytest.mark.parametrize(
    ("arguments", "printed"),
    [
        (["{}", "{}.bak", "--to=out/{}/{}"], "LINE|LINE.bak|--to=out/LINE/LINE|"),
        (["$line", "$line.bak", "${line}.bak", "$lines"], "LINE|LINE.bak|LINE.bak|$lines|"),
        (["first"], "first|LINE|"),
        ([r"\{}"], "{}|LINE|"),
    ],
)
def test_in_a_list_the_line_stands_anywhere_in_an_argument(tmp_path, arguments, printed):
    assert run(["printf", "%s|", *arguments], tmp_path) == printed


@pytest.mark.parametrize("shell", ["bash", "sh"])
@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("{} {}.bak x{}y", "LINE|LINE.bak|xLINEy|"),
        ("""'{}' "{}" 'a "{}" b' "it's {}s" """, """LINE|LINE|a "LINE" b|it's LINEs|"""),
        ("""\\' {} \\{} "\\"{}" """, """'|LINE|{}|"LINE|"""),
        (""""$(printf %s '<{}>' {})" "`printf %s {}`" {}""", "<LINE>LINE|LINE|LINE|"),
        ("$(((1 + 2) << 1)) \\\n{} # it's {}\nprintf %s {}", "6|LINE|LINE"),
        ("'5$' {}", "5$|LINE|"),
        ("first\n", "first|LINE|"),
    ],
)
def test_in_shell_text_the_line_is_one_word_whatever_the_quotes(tmp_path, shell, text, printed):
    script = f"printf '%s|' {text}"
    assert run(script, tmp_path, shell) == printed
    if "{}" in text:
        assert run([shell, "-e", "-c", script], tmp_path) == printed


@pytest.mark.parametrize(
    "typed",
    [
        ["timeout", "60", "sh", "-c", "printf %s {}"],
        ["env", "A=1", "bash", "-o", "pipefail", "-c", "--", 'printf %s "${line}"'],
        ["sh", "-c", 'printf %s "$1"', "sh", "{}"],
        """sh -c 'printf %s "$1"' sh {}""",
        r"printf %s $'{}\x21' | tr -d !",
    ],
)
def test_a_shell_further_in_does_not_parse_the_line(tmp_path, typed):
    assert run(typed, tmp_path) == "LINE"


@pytest.mark.parametrize(
    "typed",
    [
        "true && sh -c 'echo {}'",
        "eval echo {}",
        "echo $(( ({} + 1) * 2 ))",
        "cat <<END\n{}\nEND",
        ["sudo", "sh", "-c", "echo {}"],
        ["env", "-i", "sh", "-c", "echo {}"],
        ["python3", "-c", "print('${line}')"],
    ],
)
def test_a_place_where_the_line_would_be_code_is_refused(typed):
    with pytest.raises(Invalid, match="could be run as code"):
        LineCommand(typed)


@pytest.mark.parametrize(
    ("typed", "command"),
    [
        (["python3", "-uc", "seen = {}"], ["python3", "-uc", "seen = {}", "${line}"]),
        ("awk -F , '{} END {print NR}' {}", """awk -F , '{} END {print NR}' "$line\""""),
    ],
)
def test_braces_in_another_languages_code_stay_with_a_warning(typed, command):
    found = LineCommand(typed)
    assert found.command == command and "environment variable `line`" in found.warnings[0]


def test_a_scripts_own_option_is_not_taken_for_code():
    for program in ("python", "bash"):
        command = LineCommand([program, "train", "-c", "{}.yaml"]).command
        assert grid.substitute(command, {"line": "a"}) == [program, "train", "-c", "a.yaml"]


def test_other_placeholders_of_gnu_parallel_get_their_equivalent():
    (warning,) = LineCommand(["convert", "{}", "{.}.png"]).warnings
    assert warning.startswith("{.} stays as typed") and "${line%.*}" in warning
