"""Trying a tiny job as a process, in a new container, and in a running one."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from rota.agents.check.trial import Trials
from rota.agents.errors import StartError
from rota.agents.host.machine import Machine
from rota.agents.runtimes.docker import DockerEngine, explained
from rota.config.agent import AgentSettings
from rota.schemas.http.doctor import Finding
from rota.schemas.spec.experiment import Shape

MAX_IMAGES_TRIED = 3
"""How many of the engine's smallest images are tried, since one may have no shell."""
_COMMAND = 'touch "$ROTA_OUTPUT_DIR/file" && id -u'
_SHAPE = Shape(cpu_millis=100, memory_bytes=256 << 20)


async def findings(
    settings: AgentSettings, machine: Machine, trials: Trials, image: str | None
) -> AsyncIterator[Finding]:
    result = await trials.run(_COMMAND, _SHAPE, [])
    if result.failure:
        fix = "Let the jobs' account enter the state folder's parents, and check --run-as and --cgroup."
        yield Finding("process", "error", "process", f"A job fails as a process. {result.failure}", fix)
    else:
        yield Finding("process", "ok", "process", f"A job runs as a process, with the uid {result.output}.")
    if not machine.engine.may_be_available:
        message = f"There is no engine at {machine.engine.address}, so the node would take no container jobs."
        yield Finding(
            "docker",
            "error" if image else "skipped",
            "no_engine",
            message,
            "For those, start Docker or set DOCKER_HOST.",
        )
    elif not machine.inventory().docker:
        fix = "Start the engine, and let this account use its socket, as through the group `docker`."
        yield Finding.of_error("docker", "error", "engine", machine.engine.problem, fix)
    else:
        async for finding in _containers(settings, machine, trials, image):
            yield finding


async def _containers(
    settings: AgentSettings, machine: Machine, trials: Trials, given: str | None
) -> AsyncIterator[Finding]:
    engine, in_image = machine.engine, replace(_SHAPE, runtime="image")
    if shortcomings := engine.kind.shortcomings:
        message = f"The engine is {engine.kind}. It cannot {', or '.join(shortcomings)}."
        yield Finding(
            "docker", "warning", "engine", message, "For such jobs, use an engine that runs as root."
        )
    else:
        yield Finding("docker", "ok", "engine", f"The engine is {engine.kind}.")
    images = [given] if given else await asyncio.to_thread(_smallest_images, engine)
    if not images:
        yield Finding(
            "image", "skipped", "no_image", "The engine has no image to try.", "Give one with --check-image."
        )
        return
    for image in images:
        if not (
            failure := (await trials.run(_COMMAND, in_image, [], image, settings.pull_timeout_s)).failure
        ):
            break
    else:
        fix = "Make `docker run IMAGE true` work, or name an image that has /bin/sh with --check-image."
        yield Finding("image", "error", "image", f"A job fails in a new container of {image}. {failure}", fix)
        return
    yield Finding("image", "ok", "image", f"A job runs in a new container of {image}.")
    if gpus := [gpu.index for gpu in machine.inventory().gpus if gpu.healthy][:1]:
        if failure := (await trials.run(_COMMAND, replace(in_image, gpus=1), gpus, image)).failure:
            fix = (
                "Install the NVIDIA Container Toolkit"
                + ", and run `nvidia-ctk cdi generate`" * engine.kind.is_podman
            )
            yield Finding(
                "image", "error", "image_gpu", f"A new container cannot be given a GPU. {failure}", f"{fix}."
            )
        else:
            yield Finding("image", "ok", "image_gpu", "A new container can be given a GPU.")
    if failure := await _in_running_container(engine, trials, image):
        fix = "Make `docker exec` and `docker cp` work."
        yield Finding(
            "container", "error", "container", f"A job fails in a running container. {failure}", fix
        )
    else:
        yield Finding("container", "ok", "container", "A job runs in a container that is already up.")


def _smallest_images(engine: DockerEngine) -> list[str]:
    client: Any = engine.client
    named = [each for each in client.images() if set(each.get("RepoTags") or ()) - {"<none>:<none>"}]
    return [each["RepoTags"][0] for each in sorted(named, key=lambda each: each["Size"])[:MAX_IMAGES_TRIED]]


async def _in_running_container(engine: DockerEngine, trials: Trials, image: str) -> str:
    """Try a job in a container that is started for the purpose, and ends by itself. Returns why it failed."""
    client: Any = engine.client
    name = f"rota-check-{secrets.token_hex(4)}"
    config = {
        "Image": image,
        "Entrypoint": ["/bin/sh", "-c", "sleep 300"],
        "HostConfig": {"NetworkMode": "none", "AutoRemove": True},
    }
    try:
        with explained("start a container"):
            await asyncio.to_thread(
                lambda: client.start(client.create_container_from_config(config, name)["Id"])
            )
        return (await trials.run(_COMMAND, replace(_SHAPE, runtime="container", container=name), [])).failure
    except StartError as error:
        return f"{error}."
    finally:
        with suppress(StartError), explained("remove a container"):
            engine.remove(name)
