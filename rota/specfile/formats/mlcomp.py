"""Translate MLComp's DAG files. `mlcomp_executor` translates each executor into a job."""

import math
from functools import partial

from rota.schemas.base.units import quote
from rota.schemas.spec import grid
from rota.schemas.spec.experiment import MAX_GROUPS
from rota.specfile.document import Document, Invalid
from rota.specfile.foreign import ForeignFile, Translation
from rota.specfile.formats.mlcomp_executor import Executors, Keys, read_grid
from rota.specfile.readers import axes, values
from rota.specfile.readers.values import under

POOL_LABEL = "pool"

_INFO_KEYS = ("name", "project", "expdir", "computer", "docker_img")


def translate(file: ForeignFile) -> Translation:
    top = values.mapping(file.document, "{info: {name: x}, executors: {train: {type: bash, command: ls}}}")
    info = under("info", partial(values.mapping, example="{name: x, project: y}"), top.get("info") or {})
    executors = Executors(file.executors)
    for key in top.keys() - {"info", "executors", "pipes", "grid"}:
        executors.warn(f"The key {quote(key)} is not used.")
    for key in [key for key in info if key not in _INFO_KEYS]:
        executors.warn(f"The key {quote(f'info.{key}')} is not used.")

    graphs = _graphs(top, executors)
    executors.require_types(graph for _, _, graph in graphs)
    cells = _cells(top.get("grid"), sum(len(graph) for _, _, graph in graphs))
    pin = {"computer": info["computer"]} if info.get("computer") else {}
    jobs = {}
    for number, cell in enumerate(cells):
        for path, prefix, graph in graphs:
            names = {key: f"{prefix}{key}{f'-{number}' if top.get('grid') else ''}" for key in graph}
            for key, keys in graph.items():
                try:
                    jobs[names[key]] = executors.job(keys | cell | pin, names)
                except Invalid as error:
                    raise error.within(*path, key) from None

    document: Keys = {key: info[key] for key in ("name", "project") if info.get(key)}
    document |= {"code": info.get("expdir") or ".", "sync": {"folders": ["data", "models"]}}
    if info.get("docker_img") not in (None, "", "default"):
        document["defaults"] = {"labels": {POOL_LABEL: info["docker_img"]}}
    return Translation(document | {"jobs": jobs}, sorted(executors.warnings), ignore_files=(".ignore",))


def _graphs(top: Keys, executors: Executors) -> list[tuple[tuple[str, ...], str, dict[str, Keys]]]:
    """Each graph of executors, with its place in the file and the prefix for its jobs' names."""
    found = [(("executors",), "", under("executors", _graph, top["executors"]))] if "executors" in top else []
    pipes = under("pipes", partial(values.mapping, example="{infer: {...}}"), top.get("pipes") or {})
    if pipes:
        executors.warn(
            "Every pipe runs now, side by side: Rota does not keep them to start on a model later."
        )
    graphs: list[tuple[tuple[str, ...], str, dict[str, Keys]]] = list(found)
    for name, pipe in pipes.items():
        graphs.append((("pipes", name), f"{name}-", under("pipes", partial(under, name, _graph), pipe)))
    if not any(graph for _, _, graph in graphs):
        raise Invalid("there are no `executors`; add one, like {list: {type: bash, command: ls}}")
    return graphs


def _graph(value: Document) -> dict[str, Keys]:
    read = partial(values.mapping, example="{type: bash, command: ls}")
    given = values.mapping(value or {}, "{list: {type: bash, command: ls}}")
    return {key: under(key, read, keys) for key, keys in given.items()}


def _cells(value: Document, executors: int) -> list[dict[str, str]]:
    """The parameters of each cell of the file's top-level grid. Each cell gets a copy of the whole graph."""
    if not value:
        return [{}]
    found = under("grid", axes.grid, under("grid", read_grid, value))
    if math.prod(map(len, found)) * executors > MAX_GROUPS:
        raise Invalid(
            f"a copy of the graph for each cell makes over {MAX_GROUPS:,} jobs; use fewer", ("grid",)
        )
    return [grid.params(found, index) for index in range(grid.size(found))]
