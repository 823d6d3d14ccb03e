"""`tf.test`: helpers for testing programs."""

from __future__ import annotations

import functools
import platform
from collections.abc import Callable
from typing import Any

from absl.testing import absltest

from thinflow.api.config import get_visible_devices, list_logical_devices
from thinflow.api.config.experimental import get_device_details
from thinflow.api.test import experimental
from thinflow.api.test._benchmarks import Benchmark, benchmark_config
from thinflow.api.test._case import TestCase
from thinflow.api.test._gradients import compute_gradient
from thinflow.runtime.devices.default import has_plugin_for

__all__ = [
    "Benchmark",
    "TestCase",
    "assert_equal_graph_def",
    "benchmark_config",
    "compute_gradient",
    "disable_with_predicate",
    "experimental",
    "gpu_device_name",
    "is_built_with_cuda",
    "is_built_with_gpu_support",
    "is_built_with_rocm",
    "is_built_with_xla",
    "is_cpu_target_available",
    "is_gpu_available",
    "main",
    "with_eager_op_as_function",
]

_MACHINES = {"x86": ("x86_64", "amd64"), "aarch64": ("aarch64", "arm64")}


def main(argv: list[str] | None = None) -> None:
    """Runs the tests of the main module, and exits."""
    absltest.main(argv=argv)


def is_built_with_cuda() -> bool:
    """Whether PJRT's plug-in for CUDA is installed, with or without a GPU."""
    return has_plugin_for("cuda")


def is_built_with_rocm() -> bool:
    """Whether PJRT's plug-in for ROCm is installed, with or without a GPU."""
    return has_plugin_for("rocm")


def is_built_with_gpu_support() -> bool:
    """Whether the plug-in for CUDA or ROCm is installed."""
    return is_built_with_cuda() or is_built_with_rocm()


def is_built_with_xla() -> bool:
    """False: `jit_compile` uses thinflow's own compiler."""
    return False


def is_cpu_target_available(target: str) -> bool:
    """Whether code is compiled for this family of CPUs, such as "x86" or "aarch64"."""
    return platform.machine().lower() in _MACHINES.get(target, (target,))


def is_gpu_available(
    cuda_only: bool = False, min_cuda_compute_capability: tuple[int, int] | None = None
) -> bool:
    """Whether a GPU is visible: with `cuda_only` one of NVIDIA's, and of at least a capability."""
    if not list_logical_devices("GPU") or (cuda_only and not is_built_with_cuda()):
        return False
    least = tuple(min_cuda_compute_capability or ())
    details = map(get_device_details, get_visible_devices("GPU"))
    return any(each.get("compute_capability", (0, 0)) >= least for each in details)


def gpu_device_name() -> str:
    """The name of the first GPU, or an empty string."""
    return "/device:GPU:0" if is_gpu_available() else ""


def disable_with_predicate(pred: Callable[[], bool], skip_message: str) -> Callable[[Any], Any]:
    """A decorator that skips a test method if `pred()` is true when it is about to run."""

    def decorate(method: Any) -> Any:
        @functools.wraps(method)
        def guarded(self: Any, *arguments: Any, **keywords: object) -> Any:
            if pred():
                self.skipTest(skip_message)
            return method(self, *arguments, **keywords)

        return guarded

    return decorate


def with_eager_op_as_function(cls: Any = None, only_as_function: bool = False) -> Any:
    """A class decorator that, as in TensorFlow, changes nothing: eager ops run in one way."""
    return cls or (lambda decorated: decorated)


def assert_equal_graph_def(expected: Any, actual: Any) -> None:
    """Asserts that two `GraphDef`s have the same nodes and functions, in any order."""

    def parts(graph_def: Any) -> dict[str, str]:
        if type(graph_def).__name__ != "GraphDef":
            raise TypeError(f"Expected a tf.GraphDef, but got {type(graph_def).__name__}.")
        functions = {f"function {f.signature.name}": str(f) for f in graph_def.library.function}
        return {f"node {node.name}": str(node) for node in graph_def.node} | functions

    wanted, found = parts(expected), parts(actual)
    for name in sorted(wanted.keys() | found.keys()):
        if wanted.get(name) != found.get(name):
            raise AssertionError(
                f"Graphs differ at {name}. Expected:\n{wanted.get(name)}\nGot:\n{found.get(name)}"
            )
