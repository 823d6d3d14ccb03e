"""The decorators of `test_util`, which libraries' own tests use."""

from __future__ import annotations

import gc
import unittest
from collections.abc import Callable
from typing import Any

from thinflow import api as tf
from thinflow.core.tensor import EagerTensor
from thinflow.dropin.private.shims import eager
from thinflow.dropin.private.shims.decorators import Target, make_decorator, unchanged

random_seed = tf.random
Decorator = Callable[[Any], Any]


def _around(run: Target, also: tuple[str, ...] = ()) -> Decorator:
    """A decorator of a test, or of a class's tests, that calls `run(test, *arguments)`."""

    def decorate(target: Any) -> Any:
        if not isinstance(target, type):
            return make_decorator(target, lambda *args, **kwargs: run(target, *args, **kwargs))
        for name, member in list(vars(target).items()):
            if callable(member) and (name in also or name.startswith("test")):
                setattr(target, name, decorate(member))
        return target

    return decorate


def for_all_test_methods(decorator: Target, *args: object, **kwargs: object) -> Decorator:
    """Applies `decorator(*args, **kwargs)` to each test of a class, inherited ones too."""

    def decorate(cls: type) -> type:
        for name in dir(cls):
            if name.startswith("test") and name != "test_session" and callable(getattr(cls, name)):
                setattr(cls, name, decorator(*args, **kwargs)(getattr(cls, name)))
        return cls

    return decorate


def _in_graph(test: Target, *args: object, **kwargs: object) -> object:
    with eager.graph_mode():
        return test(*args, **kwargs)


def deprecated_graph_mode_only(func: Any) -> Any:
    """Runs a test in the default graph."""
    return _around(_in_graph, also=("setUp",))(func)


def run_in_graph_and_eager_modes(
    func: Target | None = None,
    config: object = None,
    use_gpu: bool = True,
    assert_no_eager_garbage: bool = False,
) -> Any:
    """Runs a test in a graph with a session, and then eagerly."""

    def run(test: Target, case: Any, *args: object, **kwargs: object) -> None:
        with eager.graph_mode(), case.subTest("graph_mode"), case.cached_session(config=config):
            test(case, *args, **kwargs)
        case.tearDown()
        case._folder = None
        with eager.eager_mode(), case.subTest("eager_mode"):
            case.setUp()
            checked = assert_no_garbage_created(test) if assert_no_eager_garbage else test
            checked(case, *args, **kwargs)

    return _around(run) if func is None else _around(run)(func)


def run_all_in_graph_and_eager_modes(cls: type) -> type:
    return for_all_test_methods(run_in_graph_and_eager_modes)(cls)


def also_run_as_tf_function(f: Target) -> Target:
    """Runs a test eagerly, and then as a `tf.function`."""

    def run(test: Target, *args: object, **kwargs: object) -> None:
        with eager.eager_mode():
            test(*args, **kwargs)
            tf.function(lambda: test(*args, **kwargs), autograph=False)()

    return _around(run)(f)


def _only_if(holds: Callable[[], bool], reason: str | None, target: Any) -> Any:
    def run(test: Target, *args: object, **kwargs: object) -> object:
        if not holds():
            raise unittest.SkipTest(reason or "It is for another TensorFlow.")
        return test(*args, **kwargs)

    decorate = _around(run, also=("setUp",))
    return decorate if target is None else decorate(target)


def run_v1_only(reason: str, func: Any = None) -> Any:
    return _only_if(lambda: not eager.tf2_enabled(), reason, func)


def run_v2_only(func: Any = None, reason: str | None = None) -> Any:
    return _only_if(eager.tf2_enabled, reason, func)


def run_gpu_only(func: Any) -> Any:
    return _only_if(tf.test.is_gpu_available, "The test needs a GPU.", func)


def _leaving_none(count: Callable[[], int], what: str, warm_up: int = 1) -> Decorator:
    def run(test: Target, case: unittest.TestCase, *args: object, **kwargs: object) -> None:
        counts = []
        for _ in range(warm_up + 2):
            test(case, *args, **kwargs)
            counts.append(count())
        case.assertLessEqual(counts[-1], counts[-2], f"Each run of the test leaves more {what}.")

    return _around(run)


def _count_objects(kind: type = object) -> int:
    gc.collect()
    return sum(issubclass(type(each), kind) for each in gc.get_objects())


def assert_no_new_tensors(f: Target) -> Target:
    return _leaving_none(lambda: _count_objects(EagerTensor), "tensors")(f)


def assert_no_new_pyobjects_executing_eagerly(warmup_iters: int = 2) -> Decorator:
    return _leaving_none(_count_objects, "objects", warmup_iters)


def assert_no_garbage_created(f: Target) -> Target:
    """Fails a test that makes reference cycles, other than while modules are first imported."""

    def run(test: Target, case: unittest.TestCase, *args: object, **kwargs: object) -> None:
        test(case, *args, **kwargs)
        gc.collect()
        gc.disable()
        try:
            test(case, *args, **kwargs)
            case.assertEqual(gc.collect(), 0, "The test left objects in reference cycles.")
        finally:
            gc.enable()

    return _around(run)(f)


# These switch parts of TensorFlow that have only one setting here.
def enable_control_flow_v2(fn: Target) -> Target:
    return fn


def with_control_flow_v2(cls: type) -> type:
    return cls


def disable_xla(description: str) -> Decorator:
    return unchanged


def disable_cudnn_autotune(func: Target) -> Target:
    return func


disable_mlir_bridge, enable_output_all_intermediates = disable_xla, enable_control_flow_v2
