"""A JSON Schema for each type of public event. Run this module to write them to `json/`."""

import json
from pathlib import Path
from typing import Any

import msgspec

from rota.schemas.events import DATA, POSITION_DIGITS

FOLDER = Path(__file__).with_name("json")


def json_schema(event_type: str) -> dict[str, Any]:
    (data,), definitions = msgspec.json.schema_components([DATA[event_type]])
    draft = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": draft, **envelope_schema(event_type, data), "$defs": definitions}


def envelope_schema(event_type: str, data: dict[str, Any]) -> dict[str, Any]:
    """The schema of a CloudEvent whose `data` has this schema."""
    position = {"type": "string", "pattern": f"^[0-9]{{{POSITION_DIGITS}}}$"}
    properties = {
        "specversion": {"const": "1.0"},
        "id": position,
        "source": {"type": "string", "pattern": "^urn:rota:"},
        "type": {"const": event_type},
        "time": {"type": "string", "format": "date-time"},
        "sequence": position,
        "subject": {"type": "string", "minLength": 1},
        "datacontenttype": {"const": "application/json"},
        "data": data,
    }
    return {
        "title": event_type,
        "type": "object",
        "properties": properties,
        "required": [name for name in properties if name != "subject"],
    }


def files() -> dict[str, str]:
    return {f"{name}.json": json.dumps(json_schema(name), indent=2) + "\n" for name in DATA}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, text in files().items():
        (FOLDER / name).write_text(text)
