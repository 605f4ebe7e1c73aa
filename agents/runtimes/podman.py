"""Creating a container with GPUs under Podman, through its own API, since its Docker API loses CDI names."""

from typing import Any

_CPU_PERIOD_MICROSECONDS = 100_000


def create_with_gpus(client: Any, config: dict[str, Any], name: str) -> str:
    """Create the container that this request to Docker describes, and return its id."""
    from docker.errors import APIError

    host = config["HostConfig"]
    gpus = [f"nvidia.com/gpu={gpu}" for request in host["DeviceRequests"] for gpu in request["DeviceIDs"]]
    limits: dict[str, object] = {}
    if host["NanoCpus"]:
        limits["cpu"] = {
            "quota": host["NanoCpus"] * _CPU_PERIOD_MICROSECONDS // 10**9,
            "period": _CPU_PERIOD_MICROSECONDS,
        }
    if host["Memory"]:
        limits["memory"] = {"limit": host["Memory"], "swap": host["MemorySwap"]}
    spec = {
        "name": name,
        "image": config["Image"],
        "entrypoint": config["Entrypoint"],
        "stdin": True,
        "user": config["User"],
        "groups": host["GroupAdd"],
        "env": dict(variable.split("=", 1) for variable in config["Env"]),
        "labels": config["Labels"],
        "healthconfig": config["Healthcheck"],
        "init": True,
        "netns": {"nsmode": "host"},
        "no_new_privileges": True,
        "mounts": [
            {
                "type": "bind",
                "source": mount["Source"],
                "destination": mount["Target"],
                "options": ["rbind", "ro" if mount["ReadOnly"] else "rw"],
            }
            for mount in host["Mounts"]
        ],
        "shm_size": host["ShmSize"],
        "resource_limits": limits,
        "r_limits": [
            {"type": each["Name"], "soft": each["Soft"] % 2**64, "hard": each["Hard"] % 2**64}
            for each in host["Ulimits"]
        ],
        "devices": [
            {"path": path} for path in (*gpus, *(device["PathOnHost"] for device in host["Devices"]))
        ],
        "log_configuration": {"driver": "none"},
    }
    answer = client.post(
        f"{client.base_url}/v4.0.0/libpod/containers/create", json=spec, timeout=client.timeout
    )
    if not answer.ok:
        raise APIError(answer.reason, answer, answer.json().get("message"))
    return str(answer.json()["Id"])
