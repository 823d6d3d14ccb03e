"""`tf.test.Benchmark`: timing a run of a session, and reporting what was measured."""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

from thinflow.api._logging import get_logger
from thinflow.core import nest
from thinflow.core.default_session import get_default_session
from thinflow.formats import protos


def benchmark_config() -> Any:
    """The `ConfigProto` with which TensorFlow keeps a node whose result is not used."""
    return protos.ConfigProto(graph_options={"rewrite_options": {"dependency_optimization": "OFF"}})


class Benchmark:
    """The base of classes whose methods measure something, and log it."""

    def evaluate(self, tensors: Any) -> Any:
        """The values of a nest of tensors, in the default session if there is one."""
        session = get_default_session()
        return session.run(tensors) if session else nest.map_structure(lambda t: t.numpy(), tensors)

    def report_benchmark(
        self,
        iters: int | None = None,
        cpu_time: float | None = None,
        wall_time: float | None = None,
        throughput: float | None = None,
        extras: Mapping[str, object] | None = None,
        name: str | None = None,
        metrics: Sequence[Mapping[str, object]] | None = None,
    ) -> None:
        """Logs the figures that are given, by default under the name of the calling method."""
        times = {"iters": iters, "cpu_time": cpu_time, "wall_time": wall_time}
        figures = times | {"throughput": throughput, "extras": extras, "metrics": metrics}
        shown = ", ".join(f"{key}: {value}" for key, value in figures.items() if value is not None)
        label = name or sys._getframe(1).f_code.co_name
        get_logger().info("Benchmark [%s.%s] %s", type(self).__name__, label, shown)

    def run_op_benchmark(
        self,
        sess: Any,
        op_or_tensor: Any,
        feed_dict: Mapping[Any, object] | None = None,
        burn_iters: int = 2,
        min_iters: int = 10,
        store_trace: bool = False,
        store_memory_usage: bool = True,
        name: str | None = None,
        extras: Mapping[str, object] | None = None,
        mbs: float = 0,
    ) -> dict[str, Any]:
        """Reports the median time of a run, and gives the arguments of that report."""
        if store_trace:
            raise NotImplementedError("run_op_benchmark does not support store_trace.")
        seconds = []
        for _ in range(burn_iters + min_iters):
            start = time.perf_counter()
            sess.run(op_or_tensor, feed_dict)
            seconds.append(time.perf_counter() - start)
        timed, label = seconds[burn_iters:], name or sys._getframe(1).f_code.co_name
        spread = {
            "wall_time_mean": statistics.mean(timed),
            "wall_time_stdev": statistics.pstdev(timed),
        }
        report: dict[str, Any] = {"iters": min_iters, "wall_time": statistics.median(timed)}
        report |= {"throughput": mbs / report["wall_time"], "extras": spread | dict(extras or {})}
        self.report_benchmark(name=label, **report)
        return report | {"name": name}
