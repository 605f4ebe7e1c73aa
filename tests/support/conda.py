"""Programs from conda-forge, which are kept in Rota's cache."""

import asyncio

import rattler
from filelock import FileLock

from rota.local.kafka.distribution import cache_folder


def conda_environment(name, *packages):
    """The folder of an environment with these packages. It is made the first time."""
    prefix = cache_folder() / name

    async def install():
        records = await rattler.solve(
            ["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, prefix, cache_dir=cache_folder() / "packages", show_progress=False)

    with FileLock(cache_folder() / f"{name}.lock"):
        if not (prefix / "complete").exists():
            asyncio.run(install())
            (prefix / "complete").touch()
    return prefix
