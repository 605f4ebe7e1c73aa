"""Gauges as Prometheus text. The client library takes over a second to write those of 1,000 nodes."""

import math
from collections.abc import Iterable

from prometheus_client.utils import floatToGoString

from rota.projections.gauges import Gauge, Point

_ESCAPES = str.maketrans({"\\": "\\\\", "\n": "\\n", '"': '\\"'})


def gauge_text(points: Iterable[Point]) -> bytes:
    """The known points, in lines that are valid both in the text format and in OpenMetrics."""
    lines: dict[Gauge, list[str]] = {}
    label_texts: dict[tuple[tuple[str, ...], tuple[str, ...]], str] = {}
    for gauge, values, value in points:
        if value is None:
            continue
        if (family := lines.get(gauge)) is None:
            family = lines[gauge] = [f"# HELP {gauge.name} {gauge.description}\n# TYPE {gauge.name} gauge\n"]
        if (labels := label_texts.get((gauge.labels, values))) is None:
            labels = label_texts[gauge.labels, values] = _label_text(gauge.labels, values)
        number = float(value) if math.isfinite(value) else floatToGoString(value)  # type: ignore[no-untyped-call]
        family.append(f"{gauge.name}{labels} {number}\n")
    return "".join(map("".join, lines.values())).encode()


def _label_text(names: tuple[str, ...], values: tuple[str, ...]) -> str:
    pairs = [
        f'{name}="{value.translate(_ESCAPES)}"' for name, value in sorted(zip(names, values, strict=True))
    ]
    return f"{{{','.join(pairs)}}}" if pairs else ""
