"""What Prometheus scrapes. No label holds a client's text, so the number of series is bounded."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from ndview.models import Completion

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, "ndview", registry=registry)

        def timer(name: str, meaning: str, label: str) -> Histogram:
            return Histogram(name, meaning, [label], "ndview", registry=registry, buckets=_SECONDS)

        self.open_requests = Gauge("ndview_open_requests", "Running or waiting", registry=registry)
        self.requests = counter("requests", "Requests that have ended", "path", "status")
        self.seconds = timer("request_seconds", "From the headers to the last byte", "path")
        self.first_token = timer("first_token_seconds", "Until a stream's first token", "model")
        self.prompt_tokens = counter("prompt_tokens", "Of prompts and inputs", "model")
        self._cached = counter("cached_tokens", "Of prompts, taken from the cache", "model")
        self._written = counter("completion_tokens", "Of finished replies", "model")
        self._drafted = counter("drafted_tokens", "Guessed by speculation", "model")
        self._accepted = counter("accepted_tokens", "Guessed rightly", "model")

    def count(self, model: str, completion: Completion) -> None:
        self.prompt_tokens.labels(model).inc(completion.prompt_tokens)
        self._cached.labels(model).inc(completion.cached_tokens)
        self._written.labels(model).inc(len(completion.tokens))
        self._drafted.labels(model).inc(completion.drafted_tokens)
        self._accepted.labels(model).inc(completion.accepted_tokens)
