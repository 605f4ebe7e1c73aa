import pytest

from rota.schemas.spec import grid


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("echo ${x}", "echo ${x}"),
        (["echo", "a=${x}", "${other}", "$x"], ["echo", "a=$(boom)", "${other}", "$x"]),
        (
            ["/bin/bash", "-ec", "echo ${x} $1", "_", "${x}"],
            ["/bin/bash", "-ec", "echo ${x} $1", "_", "$(boom)"],
        ),
        (["wc", "-c", "${x}"], ["wc", "-c", "$(boom)"]),
    ],
)
def test_a_value_goes_into_arguments_and_never_into_shell_text(command, expected):
    assert grid.substitute(command, {"x": "$(boom)"}) == expected


def test_the_last_axis_varies_fastest():
    axes = [grid.Values("lr", ["a", "b"]), grid.Span("fold", 8, 10, width=2)]
    assert ["".join(grid.params(axes, n).values()) for n in range(4)] == ["a08", "a09", "a10", "b08"]
