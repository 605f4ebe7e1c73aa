"""What a machine would offer, and what is wrong with its GPUs, cgroups, disk, clock and address."""

import ctypes
import shutil
from collections.abc import Iterator

from rota.agents.files.disk.space import shortage
from rota.agents.host.machine import Machine
from rota.config.agent import AgentSettings
from rota.schemas.base.units import format_size, listed, plural
from rota.schemas.http.doctor import Finding
from rota.schemas.spec.experiment import WHOLE
from rota.schemas.spec.inventory import Inventory

_CLOCK_NOT_SYNCHRONISED = 5
_TIMEX_BYTES = 256


def findings(settings: AgentSettings, machine: Machine) -> Iterator[Finding]:
    inventory = machine.inventory()
    offers = [plural(inventory.cpu_millis / WHOLE, "CPU"), f"{format_size(inventory.memory_bytes)} of memory"]
    offers += [
        plural(len(inventory.gpus), "GPU"),
        *(f"{count:,} {name}" for name, count in inventory.resources.items()),
    ]
    yield Finding(
        "offer", "ok", "offer", f"As {settings.node_name}, this machine would offer {', '.join(offers)}."
    )
    yield from _gpus(machine, inventory)
    by = "the kernel, in cgroups" if machine.cgroups else "the agent's readings, since it is given no cgroup"
    yield Finding("cgroups", "ok", "cgroups", f"The memory limits of processes are enforced by {by}.")
    yield _disk(settings)
    yield _clock()
    yield _address(inventory.address)
    if inventory.failed_check:
        message = (
            f"The health check fails, so the node would be drained: {inventory.failed_check.rstrip('.')}."
        )
        yield Finding(
            "health", "error", "health_check", message, "Mend what it reports, or change --health-check."
        )
    elif settings.health_check:
        yield Finding("health", "ok", "health_check", "The health check passes.")


def _gpus(machine: Machine, inventory: Inventory) -> Iterator[Finding]:
    if problem := machine.gpus.driver.problem:
        fix = (
            "Make `nvidia-smi` work: after an upgrade of the driver, reboot. To offer no GPU, give --gpus 0."
        )
        yield Finding("gpus", "error", "gpu_driver", f"NVIDIA's library says: {problem}.", fix)
    for gpu in inventory.gpus:
        if not gpu.healthy:
            fix = "Reset or replace the card, or leave it out of CUDA_VISIBLE_DEVICES."
            yield Finding(
                "gpus", "error", "gpu_unhealthy", f"{gpu.label} is unhealthy: {gpu.fault or 'no cause'}.", fix
            )
        elif gpu.taken:
            fix = "End that process, or raise --gpu-taken-memory and --gpu-taken-load."
            yield Finding("gpus", "warning", "gpu_taken", f"{gpu.label} is in use by {gpu.taken_by}.", fix)
        else:
            size = format_size(gpu.memory_bytes) if gpu.memory_bytes else "memory of unknown size"
            yield Finding("gpus", "ok", "gpu", f"{gpu.label} has {size}.")


def _disk(settings: AgentSettings) -> Finding:
    folders = [settings.state_folder, settings.outputs_folder]
    if found := shortage(folders, settings.min_free_disk_bytes, resuming=False):
        fix = "Free some space, choose another --state-dir or --outputs, or lower --min-free-disk."
        return Finding("disk", "error", "disk", f"The node would take no work: {found}.", fix)
    free = dict.fromkeys(format_size(shutil.disk_usage(folder).free) for folder in folders)
    return Finding("disk", "ok", "disk", f"The folders for state and outputs have {listed(free)} free.")


def _clock() -> Finding:
    """Ask the kernel, as `timedatectl` does. A request that is all zeros changes nothing."""
    state = ctypes.CDLL(None).adjtimex(ctypes.create_string_buffer(_TIMEX_BYTES))
    if state < 0:
        return Finding(
            "clock",
            "skipped",
            "clock",
            "The kernel does not say whether the clock is set.",
            "Run `rota doctor` once the node has joined.",
        )
    if state == _CLOCK_NOT_SYNCHRONISED:
        message = (
            "No time server sets the clock. Jobs run, but readings may be misdated and certificates refused."
        )
        return Finding("clock", "warning", "clock", message, "Run `timedatectl set-ntp true`.")
    return Finding("clock", "ok", "clock", "A time server sets the clock.")


def _address(address: str) -> Finding:
    if address.startswith("127."):
        message = f"The address is {address}, so a gang's ranks on other machines could not reach this one."
        return Finding(
            "address", "warning", "address", message, "Give --address, unless this is the only node."
        )
    return Finding("address", "ok", "address", f"Other nodes would reach this one at {address}.")
