"""A real S3 server on loopback: MinIO, which running this module installs if it is missing."""

import asyncio
import os
import secrets
import shutil
import subprocess
from pathlib import Path

import httpx

from tests.support.waiting import free_port, until

INSTALLED = Path.home() / ".cache/rota-tests/minio/bin/minio"


class S3Server:
    """`env` holds the variables with which a client reaches this server, and no other address."""

    def __init__(self, folder):
        self.folder, self.url = folder, f"http://127.0.0.1:{free_port()}"
        self.env = {
            "AWS_ACCESS_KEY_ID": "rota-tests",
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": self.url,
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def __enter__(self):
        program = shutil.which("minio") or INSTALLED
        assert os.access(program, os.X_OK), "MinIO is missing; run .ci/packages."
        env = {
            "HOME": str(self.folder),
            "PATH": os.defpath,
            "MINIO_ROOT_USER": self.env["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": self.env["AWS_SECRET_ACCESS_KEY"],
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
        }
        log_file = self.folder / "minio.log"
        command = [program, "server", self.folder / "data", "--address", self.url.removeprefix("http://")]
        with log_file.open("wb") as log:
            self._process = subprocess.Popen(command, env=env, stdout=log, stderr=log)

        def is_ready():
            assert self._process.poll() is None, log_file.read_text()
            try:
                return httpx.get(f"{self.url}/minio/health/cluster", trust_env=False).is_success
            except httpx.TransportError:
                return False

        try:
            until(is_ready, message=log_file.read_text)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()


async def install():
    import rattler

    print("Installing for the tests: minio-server")
    records = await rattler.solve(
        ["conda-forge"], ["minio-server"], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, INSTALLED.parents[1], show_progress=False)


if __name__ == "__main__" and not (shutil.which("minio") or INSTALLED.exists()):
    asyncio.run(install())
