"""What `help()` shows: the SDK's methods and every public class are described."""

import inspect

import pytest

from rota.sdk.client import Client
from rota.sdk.submission import Submission


@pytest.mark.parametrize("cls", [Client, Submission])
def test_each_public_method_of_the_sdk_has_a_docstring_that_says_what_it_raises(cls):
    methods = {name: each for name, each in inspect.getmembers(cls, inspect.isfunction) if name[0] != "_"}
    assert "wait" in methods
    assert [name for name, each in methods.items() if "Raises" not in (each.__doc__ or "")] == []
