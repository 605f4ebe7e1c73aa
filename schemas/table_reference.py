"""The manual's reference for the exported tables. `python -m rota.schemas.table_reference` prints it."""

from rota.schemas.http.tables import TABLES, columns


def reference() -> str:
    sections = []
    for name, row in TABLES.items():
        lines = [f"| `{column.name}` | {column.type} | {column.description} |" for column in columns(name)]
        sections.append("\n".join([f"## {name}", "", row.__doc__ or "", "", _HEADER, *lines]))
    return "\n\n".join(sections) + "\n"


_HEADER = "| Column | Type | Holds |\n|---|---|---|"

if __name__ == "__main__":
    print(reference(), end="")
