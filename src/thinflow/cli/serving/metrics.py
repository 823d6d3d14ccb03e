"""What the server counts, for Prometheus. No label takes its value from a request."""

from __future__ import annotations

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics:
    """The measures of one server."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        own: dict = {"namespace": "thinflow", "registry": self.registry}
        self.requests = Counter("requests", "Answered requests.", ["method", "code"], **own)
        self.seconds = Histogram(
            "request_seconds", "From arrival to answer.", ["method"], buckets=_SECONDS, **own
        )
        self.batches = Histogram(
            "requests_per_call", "Requests in one call.", buckets=[2**n for n in range(9)], **own
        )
        self.pending = Gauge("pending_requests", "Requests that are not yet answered.", **own)
        self.version = Gauge("model_version", "The version that is being served.", **own)
        self.failed_loads = Gauge("failed_loads", "Attempts to load a version that failed.", **own)
