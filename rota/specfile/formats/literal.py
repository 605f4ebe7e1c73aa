"""A Python literal as a document. It is parsed and never run."""

import ast
import warnings

from rota.schemas.base.units import quote
from rota.specfile.document import MAX_DEPTH, Document, Invalid, storable, too_deep

MAX_CHARACTERS = 8 * 1024 * 1024
"""The size limit is low because Python's syntax tree needs hundreds of times the text's size in memory."""

_WORDS: dict[object, str | None] = {"true": "true", "false": "false", "null": None}


def read_literal(text: str) -> Document:
    """Parse a Python literal. `true`, `false` and `null` are accepted too, since such files are usually
    near-JSON.
    """
    if len(text) > MAX_CHARACTERS:
        raise Invalid("it is not JSON, and too large to read as a Python literal (8 MiB); save it as JSON")
    text = f"({text}\n)"  # the parentheses allow leading indentation
    try:
        with warnings.catch_warnings(action="ignore"):  # Python warns of unknown escape sequences
            tree = ast.parse(storable(text), mode="eval")
    except SyntaxError as error:
        raise Invalid(f"this is neither JSON nor a Python literal ({error.msg})", line=error.lineno) from None
    except (RecursionError, MemoryError):
        raise too_deep() from None
    return _document(tree.body, text.encode().split(b"\n"), 0)


def _document(node: ast.expr, lines: list[bytes], depth: int) -> Document:
    if depth > MAX_DEPTH:
        raise too_deep(node.lineno)
    match node:
        case ast.Dict():
            return _mapping(node, lines, depth)
        case ast.List() | ast.Tuple():
            return [_document(item, lines, depth + 1) for item in node.elts]
        case ast.Constant(value=str(text)):
            return storable(text)
        case ast.Constant(value=None):
            return None
        case ast.Constant(value=int() | float()) | ast.UnaryOp(
            ast.USub(), ast.Constant(value=int() | float())
        ):
            return lines[node.lineno - 1][node.col_offset : node.end_col_offset].decode()
        case ast.Name(id=word) if word in _WORDS:
            return _WORDS[word]
    raise Invalid("only texts, numbers, lists and dicts may stand here; put text in quotes", line=node.lineno)


def _mapping(node: ast.Dict, lines: list[bytes], depth: int) -> Document:
    mapping: dict[str, Document] = {}
    for key, value in zip(node.keys, node.values, strict=True):
        name = key and _document(key, lines, depth + 1)
        if not isinstance(name, str):
            raise Invalid("a key must be text; put it in quotes", line=value.lineno)
        if name in mapping:
            raise Invalid(f"the key {quote(name)} is given twice; keep one", line=value.lineno)
        mapping[name] = _document(value, lines, depth + 1)
    return mapping
