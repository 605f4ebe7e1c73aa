"""`python -m rota.specfile.reference` prints the tables of keys in docs/experiment-file.md."""

from collections.abc import Mapping

from rota.specfile.keys import EXPERIMENT_KEYS, JOB_KEYS, Key


def markdown(keys: Mapping[str, Key]) -> str:
    rows = [f"| `{key.name}` | {key.default} | {key.meaning} |" for key in keys.values()]
    return "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *rows])


if __name__ == "__main__":
    print(markdown(EXPERIMENT_KEYS), markdown(JOB_KEYS), sep="\n\n")
