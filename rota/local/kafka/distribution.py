"""Apache Kafka's jars, fetched once with Maven into the user's cache."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import platformdirs
from filelock import FileLock

from rota.local.errors import LocalError
from rota.local.kafka.java import Say, find_java, find_maven, maven_environment

KAFKA_VERSION = "4.4.0"
_PROGRESS_EVERY_FILES = 40


class Distribution(NamedTuple):
    """A Java executable, and the folder with Kafka's jars."""

    java: Path
    folder: Path

    @property
    def classpath(self) -> str:
        return os.pathsep.join(str(jar) for jar in sorted((self.folder / "libs").glob("*.jar")))


def cache_folder() -> Path:
    return Path(os.environ.get("ROTA_CACHE") or platformdirs.user_cache_dir("rota")).expanduser().absolute()


def ensure_distribution(say: Say = print, version: str = KAFKA_VERSION) -> Distribution:
    """Find or download Java and Kafka. A file lock makes it safe to call from several processes at once."""
    cache = cache_folder()
    folder = cache / f"kafka-{version}"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(cache / "lock"):
        java = find_java(cache, say)
        if not (folder / "libs").exists():
            _fetch(find_maven(cache, say), java, folder, version, say)
    return Distribution(java, folder)


def _fetch(maven: Path, java: Path, folder: Path, version: str, say: Say) -> None:
    say(f"Fetching Apache Kafka {version} with Maven (once, about 45 MB)")
    partial = folder / "libs.partial"
    shutil.rmtree(partial, ignore_errors=True)
    shutil.copy(Path(__file__).with_name("pom.xml"), folder)
    command = [
        str(maven),
        "--batch-mode",
        "--strict-checksums",
        "--update-snapshots",  # or else Maven remembers a failed download for a day
        "dependency:copy-dependencies",
        f"-Dkafka.version={version}",
        f"-DoutputDirectory={partial}",
    ]
    environment = maven_environment(java, folder.parent)
    log_path = folder / "maven.log"
    files = 0
    with (
        log_path.open("wb") as log,
        subprocess.Popen(
            command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ) as process,
    ):
        for line in process.stdout or ():
            log.write(line)
            if b"Downloaded from" in line and (files := files + 1) % _PROGRESS_EVERY_FILES == 0:
                say(f"  {files} files fetched")
    if process.returncode != 0:
        raise LocalError(
            f"Maven could not fetch Kafka (see {log_path}); check the network, or the mirror and proxy "
            "in ~/.m2/settings.xml, or use --kafka."
        )
    partial.rename(folder / "libs")


if __name__ == "__main__":  # run while an image is built, to download Kafka in advance
    ensure_distribution()
