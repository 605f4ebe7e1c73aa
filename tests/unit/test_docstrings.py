"""What `help()` shows: the SDK's methods and every public class are described."""

import ast
import inspect
import os
from pathlib import Path

import pytest

from rota.sdk.client import Client
from rota.sdk.submission import Submission

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("cls", [Client, Submission])
def test_each_public_method_of_the_sdk_has_a_docstring_that_says_what_it_raises(cls):
    methods = {name: each for name, each in inspect.getmembers(cls, inspect.isfunction) if name[0] != "_"}
    assert "wait" in methods
    assert [name for name, each in methods.items() if "Raises" not in (each.__doc__ or "")] == []


def test_each_public_class_has_a_docstring():
    # Read from the source: dataclasses and named tuples make up a `__doc__` when there is none.
    classes = {
        f"{os.path.relpath(file, ROOT)}: {node.name}": ast.get_docstring(node)
        for folder, _, names in os.walk(ROOT / "rota", followlinks=True)
        for file in (Path(folder, name) for name in names if name.endswith(".py"))
        for node in ast.parse(file.read_text()).body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    }
    assert {"rota/sdk/client.py: Client", "rota/api/problems.py: Problem"} <= classes.keys()
    assert sorted(name for name, docstring in classes.items() if not docstring) == []
