"""Labelled counters, gauges and samplers, and their export to Prometheus."""

from __future__ import annotations

import bisect
import functools
import itertools
import operator
import re
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ParamSpec, Self, TypeVar

from thinflow.compiler import statistics
from thinflow.core.errors import AlreadyExistsError, UnimplementedError
from thinflow.core.locks import new_lock
from thinflow.formats import protos

_Given = ParamSpec("_Given")
_Result = TypeVar("_Result")
_metrics: weakref.WeakValueDictionary[str, Metric] = weakref.WeakValueDictionary()
_lock = new_lock()


class CounterCell:
    """A number that only grows."""

    def __init__(self) -> None:
        self._count = 0

    def increase_by(self, value: int) -> None:
        """Adds to the count, atomically."""
        if operator.index(value) < 0:
            raise ValueError(f"A counter cannot decrease, but got {value}. Use an IntGauge.")
        with _lock:
            self._count += int(value)

    def value(self) -> int:
        """The count."""
        return self._count


class _GaugeCell:
    _value: Any
    _convert: Any

    def set(self, value: Any) -> None:
        """Replaces the value."""
        self._value = self._convert(value)

    def value(self) -> Any:
        """The value that was last set."""
        return self._value


def _text(value: object) -> str:
    if not isinstance(value, str | bytes):
        raise TypeError(f"Expected text, but got {value!r}.")
    return value if isinstance(value, str) else value.decode()


class IntGaugeCell(_GaugeCell):
    """An integer, at first 0."""

    _value, _convert = 0, staticmethod(operator.index)


class StringGaugeCell(_GaugeCell):
    """A text, at first empty."""

    _value, _convert = "", staticmethod(_text)


class BoolGaugeCell(_GaugeCell):
    """A truth value, at first false."""

    _value, _convert = False, staticmethod(bool)


class Buckets:
    """The upper limits of a histogram's buckets, each excluded. A last bucket takes the rest."""

    def __init__(self, buckets: Sequence[float]) -> None:
        self.limits = [*map(float, buckets), sys.float_info.max]
        if any(low >= high for low, high in itertools.pairwise(self.limits)):
            raise ValueError(f"The limits of buckets have to increase, but are {list(buckets)}.")


class ExponentialBuckets(Buckets):
    """Buckets that end at `scale * growth_factor ** i`, for each i below `bucket_count`."""

    def __init__(self, scale: float, growth_factor: float, bucket_count: int) -> None:
        if bucket_count < 1:
            raise ValueError(f"bucket_count has to be positive, but is {bucket_count}.")
        super().__init__([scale * growth_factor**index for index in range(bucket_count)])


class SamplerCell:
    """A histogram."""

    def __init__(self, buckets: Buckets) -> None:
        self._limits = buckets.limits
        self._counts = [0] * len(self._limits)
        self._sum = self._squares = 0.0
        self._least, self._most = sys.float_info.max, -sys.float_info.max

    def add(self, value: float) -> None:
        """Adds one sample, atomically."""
        value = float(value)
        with _lock:
            self._counts[bisect.bisect_right(self._limits, value, hi=len(self._limits) - 1)] += 1
            self._sum += value
            self._squares += value * value
            self._least, self._most = min(self._least, value), max(self._most, value)

    def value(self) -> Any:
        """The samples so far, as a `HistogramProto`."""
        histogram = protos.HistogramProto(bucket_limit=self._limits)
        with _lock:
            histogram.bucket.extend(self._counts)
            histogram.num, histogram.sum = sum(self._counts), self._sum
            histogram.min, histogram.max = self._least, self._most
            histogram.sum_squares = self._squares
        return histogram


class Metric:
    """A named cell for each combination of labels. Its name is taken for as long as it lives."""

    _make_cell: Callable[[], Any]

    def __init__(self, name: str, description: str, *labels: str) -> None:
        self.name, self.description = _text(name), _text(description)
        self.labels = tuple(map(_text, labels))
        self._cells: dict[tuple[str, ...], Any] = {}
        with _lock:
            other = _metrics.setdefault(_exported_name(self.name), self)
        if other is not self:
            raise AlreadyExistsError.of(f"Another metric is named {other.name} already.")

    def get_cell(self, *labels: str) -> Any:
        """The cell for one value of each label."""
        if len(labels) != len(self.labels):
            raise ValueError(f"{self.name} has the labels {self.labels}, but got {labels}.")
        key = tuple(map(_text, labels))
        return self._cells.get(key) or self._cells.setdefault(key, self._make_cell())


class Counter(Metric):
    """Counts events."""

    _make_cell = CounterCell


class IntGauge(Metric):
    """Holds the latest of some integer."""

    _make_cell = IntGaugeCell


class StringGauge(Metric):
    """Holds the latest of some text."""

    _make_cell = StringGaugeCell


class BoolGauge(Metric):
    """Holds the latest of some truth value."""

    _make_cell = BoolGaugeCell


class Sampler(Metric):
    """Keeps a histogram of some number."""

    def __init__(self, name: str, buckets: Buckets, description: str, *labels: str) -> None:
        self._make_cell = functools.partial(SamplerCell, buckets)
        super().__init__(name, description, *labels)


_sections = threading.local()


class MonitoredTimer:
    """A scope that adds the microseconds spent in it to a counter's cell."""

    def __init__(
        self,
        cell: CounterCell,
        monitored_section_name: str | None = None,
        avoid_repetitive_counting: bool = False,
    ) -> None:
        self.cell = cell
        self._section = monitored_section_name
        self._once = avoid_repetitive_counting

    def __enter__(self) -> Self:
        open_sections = vars(_sections).setdefault("names", [])
        self._counts = not (self._once and self._section and self._section in open_sections)
        open_sections.append(self._section)
        self._start = time.perf_counter()
        return self

    def __exit__(self, *exception: object) -> None:
        _sections.names.pop()
        if self._counts:
            self.cell.increase_by(int((time.perf_counter() - self._start) * 1e6))


def monitored_timer(
    cell: CounterCell,
) -> Callable[[Callable[_Given, _Result]], Callable[_Given, _Result]]:
    """Decorates a function so that the microseconds of its calls are added to a cell."""

    def decorate(function: Callable[_Given, _Result]) -> Callable[_Given, _Result]:
        @functools.wraps(function)
        def timed(*args: _Given.args, **kwargs: _Given.kwargs) -> _Result:
            with MonitoredTimer(cell):
                return function(*args, **kwargs)

        return timed

    return decorate


class _OwnCell(CounterCell):
    """Shows a count that the runtime keeps by itself, more cheaply than a cell could."""

    def __init__(self, event: str) -> None:
        self._event = event

    def increase_by(self, value: int) -> None:
        statistics.counts[self._event] += value

    def value(self) -> int:
        return statistics.counts[self._event]


def _exported_name(name: str) -> str:
    return re.sub(r"^(?=\d)", "_", re.sub(r"[^A-Za-z0-9_]+", "_", name).strip("_"))


def _own_counter(event: str, description: str) -> Counter:
    counter = Counter(f"/thinflow/{event.lower().replace(' ', '_')}", description)
    counter._cells[()] = _OwnCell(event)
    return counter


traces = _own_counter("traces", "Python functions traced.")
compilations = _own_counter("compilations", "Segments compiled for the CPU.")
compiled_kernels = _own_counter("compiled kernels", "Kernels that LLVM compiled.")
cache_hits = _own_counter("cache hits", "Kernels loaded from the cache on disk.")
host_steps = _own_counter("host steps", "Ops of functions that ran outside compiled code.")
pjrt_compilations = _own_counter("PJRT compilations", "Modules that PJRT compiled.")
pjrt_transfers = _own_counter("PJRT transfers", "Tensors copied to or from a PJRT device.")
pjrt_waits = _own_counter("PJRT waits", "Times that the host asked a PJRT device for something.")
pjrt_calls = _own_counter("PJRT calls", "Calls of PJRT executables.")


class _Collector:
    def collect(self) -> Iterator[Any]:
        with _lock:
            metrics = sorted(_metrics.items())
        return (_family(name, metric) for name, metric in metrics)


def _family(name: str, metric: Metric) -> Any:
    from prometheus_client import core

    kinds = {
        Counter: core.CounterMetricFamily,
        StringGauge: core.InfoMetricFamily,
        Sampler: core.HistogramMetricFamily,
    }
    kind = next(
        (to for ours, to in kinds.items() if isinstance(metric, ours)), core.GaugeMetricFamily
    )
    family: Any = kind(name, metric.description, labels=list(map(_exported_name, metric.labels)))
    for labels, cell in list(metric._cells.items()):
        value = cell.value()
        if isinstance(metric, Sampler):
            limits = [*map(repr, value.bucket_limit[:-1]), "+Inf"]
            totals = itertools.accumulate(value.bucket)
            family.add_metric(labels, list(zip(limits, totals, strict=True)), value.sum)
        else:
            family.add_metric(labels, {"value": value} if isinstance(value, str) else value)
    return family


_exported_to: weakref.WeakSet[Any] = weakref.WeakSet()


def export_to_prometheus(registry: Any = None) -> None:
    """Shows all metrics, also later ones, in a registry: by default `prometheus_client`'s own."""
    try:
        import prometheus_client
    except ImportError:
        raise UnimplementedError.of(
            "Exporting metrics needs the library prometheus-client, of the extra `monitoring`."
        ) from None
    registry = prometheus_client.REGISTRY if registry is None else registry
    if registry not in _exported_to:
        registry.register(_Collector())
        _exported_to.add(registry)
