"""Runs a test once for each combination of some arguments."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import re
import types
import unittest
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from absl.testing import parameterized

from thinflow import api as tf
from thinflow.core.graph import Graph
from thinflow.dropin.private.shims import eager
from thinflow.dropin.private.shims.inspection import getfullargspec

Arguments = dict[str, Any]


class ParameterModifier:
    """Changes one of a combination's arguments before the test gets it."""

    DO_NOT_PASS_TO_THE_TEST = object()

    def __init__(self, parameter_name: str | None = None) -> None:
        self._parameter_name = parameter_name

    def modified_arguments(self, kwargs: Arguments, requested_parameters: list[str]) -> Arguments:
        return {}


class OptionalParameter(ParameterModifier):
    """An argument that a test gets only if it has a parameter for it."""

    def modified_arguments(self, kwargs: Arguments, requested_parameters: list[str]) -> Arguments:
        unwanted = {self._parameter_name} - {*requested_parameters, None}
        return dict.fromkeys(unwanted, self.DO_NOT_PASS_TO_THE_TEST)  # type: ignore[arg-type]


class TestCombination:
    """Gives some arguments a meaning: a scope to run in, or a reason to skip."""

    def should_execute_combination(self, kwargs: Arguments) -> tuple[bool, str | None]:
        return True, None

    def parameter_modifiers(self) -> list[ParameterModifier]:
        return []

    def context_managers(self, kwargs: Arguments) -> list[Any]:
        return []


class _Modes(TestCombination):
    """The arguments `mode` and `tf_api_version`."""

    def should_execute_combination(self, kwargs: Arguments) -> tuple[bool, str | None]:
        present = 2 if eager.tf2_enabled() else 1
        return kwargs.get("tf_api_version") in (None, present), "It is for another TensorFlow."

    def parameter_modifiers(self) -> list[ParameterModifier]:
        return [OptionalParameter("mode"), OptionalParameter("tf_api_version")]

    def context_managers(self, kwargs: Arguments) -> list[Any]:
        mode = kwargs.get("mode")
        if mode not in (None, "eager", "graph"):
            raise ValueError(f"mode must be 'eager' or 'graph', but it is {mode!r}.")
        return [eager.eager_mode() if mode == "eager" else Graph().as_default()] if mode else []


class NamedObject:
    """Stands for an object, under a name that suits a test's."""

    def __init__(self, name: str, obj: Any) -> None:
        self._name, self._obj = name, obj

    def __getattr__(self, name: str) -> Any:
        return getattr(self._obj, name)

    def __call__(self, *args: object, **kwargs: object) -> Any:
        return self._obj(*args, **kwargs)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._obj)

    def __repr__(self) -> str:
        return self._name


def combine(**kwargs: object) -> list[Arguments]:
    """Every way to choose one value for each argument. A list holds the values to choose from."""
    names = sorted(kwargs)
    choices = [kwargs[n] if isinstance(kwargs[n], list) else [kwargs[n]] for n in names]
    chosen = itertools.product(*choices)  # type: ignore[call-overload]
    return [collections.OrderedDict(zip(names, values, strict=True)) for values in chosen]


def times(*combined: Sequence[Arguments]) -> list[Arguments]:
    """Every way to join one combination from each list."""
    joined: list[Arguments] = []
    for parts in itertools.product(*combined):
        items = [item for part in parts for item in part.items()]
        joined.append(collections.OrderedDict(items))
        if len(joined[-1]) < len(items):
            raise ValueError(f"Keys need to not overlap: {[list(part) for part in parts]}")
    return joined


def _label(combination: Arguments) -> str:
    """The end of a test's name. It has no addresses, so it is the same in every run."""
    words = (
        word
        for position, (name, value) in enumerate(combination.items())
        for word in (name, re.sub("0[xX][0-9a-fA-F]+", str(position), str(value)))
    )
    return "_".join(["_test", *(re.sub(r"[\W_]", "", word) for word in words)])


def _taking_combination(method: Any, meanings: Sequence[TestCombination]) -> Any:
    def test(self: unittest.TestCase, **given: object) -> None:
        wanted, arguments = getfullargspec(method).args, dict(given)
        with contextlib.ExitStack() as scopes:
            for meaning in meanings:
                runs, reason = meaning.should_execute_combination(dict(given))
                if not runs:
                    self.skipTest(reason)
            for meaning in meanings:
                for scope in meaning.context_managers(dict(given)):
                    scopes.enter_context(scope)
                for modifier in meaning.parameter_modifiers():
                    arguments |= modifier.modified_arguments(dict(given), wanted)
            left_out = ParameterModifier.DO_NOT_PASS_TO_THE_TEST
            method(self, **{name: v for name, v in arguments.items() if v is not left_out})

    return test


def generate(
    combinations: Sequence[Arguments], test_combinations: Sequence[TestCombination] = ()
) -> Any:
    """Decorates a test, or each test of a class, to run for each of the combinations."""
    cases = [{**each, "testcase_name": _label(each)} for each in combinations]

    def decorate(target: Any) -> Any:
        if not isinstance(target, type):
            test = _taking_combination(target, test_combinations)
            return parameterized.named_parameters(*cases)(test)
        for name, method in list(vars(target).items()):
            if name.startswith("test") and isinstance(method, types.FunctionType):
                delattr(target, name)
                test = _taking_combination(method, test_combinations)
                for each in combinations:
                    setattr(target, name + _label(each), functools.partialmethod(test, **each))
        return target

    return decorate


generate_in_modes = functools.partial(generate, test_combinations=(_Modes(),))


class NamedDistribution(NamedObject):
    """A strategy to test with, made when a test needs it. Without `make`, the test is skipped."""

    def __init__(self, name: str, make: Callable[[], object] | None = None) -> None:
        super().__init__(name, make)


class _Strategies(TestCombination, ParameterModifier):
    """Gives a test the strategy for each `NamedDistribution` among its arguments."""

    def should_execute_combination(self, kwargs: Arguments) -> tuple[bool, str | None]:
        lacking = any(isinstance(v, NamedDistribution) and not v._obj for v in kwargs.values())
        return not (lacking or kwargs.get("required_gpus")), "It needs other devices or workers."

    def parameter_modifiers(self) -> list[ParameterModifier]:
        return [self, OptionalParameter("required_gpus")]

    def modified_arguments(self, kwargs: Arguments, requested_parameters: list[str]) -> Arguments:
        return {name: v() for name, v in kwargs.items() if isinstance(v, NamedDistribution)}


generate_for_strategies = functools.partial(generate, test_combinations=(_Modes(), _Strategies()))


def _on_two_cpus() -> object:
    if len(tf.config.list_logical_devices("CPU")) < 2:
        eager._reset_context()
        halves = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(
            tf.config.list_physical_devices("CPU")[0], halves
        )
    return tf.distribute.MirroredStrategy(["/cpu:0", "/cpu:1"])


default_strategy = NamedDistribution("Default", lambda: tf.distribute.get_strategy())
one_device_strategy = NamedDistribution(
    "OneDeviceCPU", lambda: tf.distribute.OneDeviceStrategy("/cpu:0")
)
mirrored_strategy_with_one_cpu = NamedDistribution(
    "Mirrored1CPU", lambda: tf.distribute.MirroredStrategy(["/cpu:0"])
)
mirrored_strategy_with_two_cpus = NamedDistribution("Mirrored2CPUs", _on_two_cpus)


def __getattr__(name: str) -> NamedDistribution:
    """The strategies for GPUs, TPUs and several processes, whose tests are skipped."""
    if "strategy" not in name and "multi_worker" not in name:
        raise AttributeError(name)
    return NamedDistribution(name)
