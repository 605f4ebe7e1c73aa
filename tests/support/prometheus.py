"""A real Prometheus, which scrapes ports on loopback each second."""

import json
import subprocess
import urllib.parse
import urllib.request

import yaml

from tests.support.waiting import free_port, until


class Prometheus:
    """A Prometheus process and its query API. Leaving the `with` block kills it."""

    def __init__(self, folder, target_port, config=None, ports=None):
        """The targets and intervals of `config` are replaced. `ports` gives some jobs, by name, another port."""
        config = config or {"scrape_configs": [{"job_name": "rota"}]}
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        for job in config["scrape_configs"]:
            for key in ("dns_sd_configs", "scheme", "tls_config"):
                job.pop(key, None)
            port = (ports or {}).get(job["job_name"], target_port)
            job["static_configs"] = [{"targets": [f"127.0.0.1:{port}"]}]
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        self.address = f"127.0.0.1:{free_port()}"
        flags = [
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=tsdb",
            f"--web.listen-address={self.address}",
        ]
        with (folder / "prometheus.log").open("w") as log:
            self.process = subprocess.Popen(["prometheus", *flags], cwd=folder, stderr=log)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def ask(self, route, **query):
        url = f"http://{self.address}/api/v1/{route}?{urllib.parse.urlencode(query)}"
        with urllib.request.urlopen(url) as answer:
            return json.load(answer)["data"]

    def values(self, query):
        return [float(row["value"][1]) for row in self.ask("query", query=query)["result"]]

    def until(self, query):
        """The query's values, once it has any."""

        def answered():
            try:
                return self.values(query)
            except OSError:  # still starting
                return []

        return until(answered, message=query)
