"""Fake GPUs behind the real pynvml. Each field is a text file, in the format that `nvml.c` describes."""

import subprocess
from pathlib import Path

GIB = 1 << 30
NOT_SUPPORTED, NO_PERMISSION, LOST, UNKNOWN = "!3", "!4", "!15", "!999"


def build_library(folder, build=0):
    library = folder / "libnvidia-ml.so.1"
    source = Path(__file__).with_name("nvml.c")
    subprocess.run(
        ["cc", "-shared", "-fPIC", f"-DBUILD={build}", f"-Wl,-soname,{library.name}", "-o", library, source],
        check=True,
    )
    return library


class Cards:
    """A folder of files that describe fake GPUs. A test changes their readings with `set`."""

    def __init__(self, folder, models):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "count").write_text(str(len(models)))
        for index, model in enumerate(models):
            self.set(index, uuid=self.uuid(index), name=model, bus=self.bus(index), minor=index)
            self.set(
                index, utilization="0 0", memory=f"0 {40 * GIB}", temperature=35, processes="", graphics=""
            )
            self.set(index, power=55_500, power_limit=400_000)

    @staticmethod
    def uuid(index):
        return f"GPU-{index}{index}aa0000-0000-0000-0000-000000000000"

    @staticmethod
    def bus(index):
        return f"00000000:{index + 1:02X}:00.0"

    def slice(self, card, *profiles):
        """Turn MIG on, with a slice of each profile such as `1g.5gb`. Slice N is the GPU instance N."""
        self.set(card, mig=1, memory=NO_PERMISSION, utilization=NOT_SUPPORTED)
        name = (self.folder / f"{card}/name").read_text()
        for slot, profile in enumerate(profiles):
            size = int(profile.partition(".")[2].removesuffix("gb")) * GIB * 95 // 100
            index = 100 * (card + 1) + slot
            self.set(index, name=f"{name} MIG {profile}", memory=f"0 {size}", processes="", instance=slot)
            self.set(index, uuid=f"MIG-{index}aa00")

    def raise_xid(self, card, xid, instance=0xFFFFFFFF):
        with (self.folder / f"{card}/xids").open("a") as file:
            file.write(f"\n{xid} {instance}")

    def link(self, one, other, count=1):
        for here, there in ((one, other), (other, one)):
            first = len(list(self.folder.glob(f"{here}/nvlink*")))
            self.set(here, **{f"nvlink{first + number}": self.bus(there) for number in range(count)})

    def set(self, index, **fields):
        """Set fields of one GPU, or of the driver if `index` is None."""
        place = self.folder if index is None else self.folder / str(index)
        place.mkdir(exist_ok=True)
        for name, value in fields.items():
            (place / "draft").write_text(str(value))
            (place / "draft").replace(place / name)

    def environment(self, library):
        return {"FAKE_NVML": str(self.folder), "LD_LIBRARY_PATH": str(library.parent)}
