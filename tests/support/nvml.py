"""Fake GPUs behind the real pynvml. Each field is a text file, in the format that `nvml.c` describes."""

import subprocess
from pathlib import Path

GIB = 1 << 30
NOT_SUPPORTED, NO_PERMISSION, LOST, UNKNOWN = "!3", "!4", "!15", "!999"


def build_library(folder):
    library = folder / "libnvidia-ml.so.1"
    source = Path(__file__).with_name("nvml.c")
    subprocess.run(
        ["cc", "-shared", "-fPIC", f"-Wl,-soname,{library.name}", "-o", library, source], check=True
    )
    return library


class Cards:
    """A folder of files that describe fake GPUs. A test changes their readings with `set`."""

    def __init__(self, folder, models):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "count").write_text(str(len(models)))
        for index, model in enumerate(models):
            self.set(
                index, uuid=self.uuid(index), name=model, bus=f"00000000:{index + 1:02X}:00.0", minor=index
            )
            self.set(
                index, utilization="0 0", memory=f"0 {40 * GIB}", temperature=35, processes="", graphics=""
            )
            self.set(index, power=55_500, power_limit=400_000)

    @staticmethod
    def uuid(index):
        return f"GPU-{index}{index}aa0000-0000-0000-0000-000000000000"

    def set(self, index, **fields):
        """Set fields of one GPU, or of the driver if `index` is None."""
        place = self.folder if index is None else self.folder / str(index)
        place.mkdir(exist_ok=True)
        for name, value in fields.items():
            (place / "draft").write_text(str(value))
            (place / "draft").replace(place / name)

    def environment(self, library):
        return {"FAKE_NVML": str(self.folder), "LD_LIBRARY_PATH": str(library.parent)}
