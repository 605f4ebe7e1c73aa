"""The gateway's health and the cluster's problems as Prometheus metrics. The processor exports all others."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from rota.api.gateway import Gateway
from rota.api.health import KINDS
from rota.api.web.routing import unready


class _Health(Collector):
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    def collect(self) -> Iterator[Metric]:
        gateway = self._gateway
        gauges = [
            ("ready", "Whether the gateway follows the journal and answers.", unready(gateway) is None),
            ("position", "The journal position that the gateway has read.", gateway.state.position),
            (
                "lag_seconds",
                "Time from Kafka's write of the last journal record until the gateway applied it.",
                gateway.follower.lag_seconds,
            ),
            ("sockets", "Open WebSockets.", gateway.sockets),
            ("commands_waiting", "Commands that wait for their outcome.", gateway.commands.waiting),
            (
                "worker_requests",
                "Replays and audits that run or wait for a worker.",
                gateway.workers.requests,
            ),
        ]
        for name, description, value in gauges:
            yield GaugeMetricFamily(f"rota_gateway_{name}", description, float(value))
        problems = GaugeMetricFamily(
            "rota_problems", "What `rota status` lists as problems.", labels=["kind"]
        )
        counts = Counter(problem.kind for problem in gateway.monitor.problems())
        for kind in KINDS:
            problems.add_metric([kind], counts[kind])
        yield problems
        yield CounterMetricFamily(
            "rota_gateway_slow_clients", "Sockets closed for falling behind.", gateway.slow_clients
        )
        responses = CounterMetricFamily("rota_gateway_requests", "HTTP requests answered.", labels=["code"])
        for code in sorted({200, 500, 504, *gateway.responses}):
            responses.add_metric([str(code)], gateway.responses[code])
        yield responses
        rejected = CounterMetricFamily(
            "rota_gateway_rejected_records", "Kafka records that were ignored.", labels=["topic"]
        )
        rejected.add_metric(["journal"], gateway.recorder.acceptor.ignored)
        rejected.add_metric(["logs"], gateway.output.malformed)
        rejected.add_metric(["resources"], gateway.readings.malformed)
        yield rejected


def exposition(gateway: Gateway) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Health(gateway))
    ProcessCollector(registry=registry)
    return generate_latest(registry)
