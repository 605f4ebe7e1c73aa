"""Whether a rank with a share of a GPU uses more of its memory than that share. The driver enforces no such limit."""

from rota.schemas.base.units import format_size
from rota.schemas.messages.samples import RankGpuReading
from rota.schemas.spec.experiment import WHOLE, Shape

CONTEXT_BYTES = 512 * 1024**2
"""Allowed on top of a share that has no `gpu_memory`, since a framework's own limit leaves out CUDA's context."""


def excess(shape: Shape, readings: list[RankGpuReading], *, is_shared: bool) -> str:
    """Why the rank must be stopped, or nothing. A share without `gpu_memory` binds only while the GPU is shared."""
    if shape.gpu_millis == WHOLE or not (shape.gpu_memory_bytes or is_shared):
        return ""
    for gpu in readings:
        share = shape.gpu_memory_bytes or (gpu.memory_total_bytes or 0) * shape.gpu_millis // WHOLE
        if share and (gpu.memory_bytes or 0) > share + (0 if shape.gpu_memory_bytes else CONTEXT_BYTES):
            used, key = format_size(gpu.memory_bytes or 0), "gpu_memory" if shape.gpu_memory_bytes else "gpus"
            return (
                f"It used {used} of GPU {gpu.index}, where its share is {format_size(share)}; raise `{key}`."
            )
    return ""
