"""TensorFlow's registry of gradients, in which SHAP replaces rules for a while."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from thinflow.autodiff import custom
from thinflow.autodiff.backward import rule_of, set_rule
from thinflow.core.graph import OPS, Application
from thinflow.core.opdef import OpDef

Gradient = Callable[..., Any]


class _Present:
    """An op's rule, to be called as `gradient(op, *upstreams)` or put back."""

    def __init__(self, op: OpDef) -> None:
        self.rule = rule_of(op)[1]

    def __call__(self, node: Application, *upstreams: object) -> Any:
        # Whoever wraps a rule may use any of its results.
        node.wanted = [True] * len(node.inputs)
        gradients = list(self.rule(node, list(upstreams)))
        gradients += [None] * (len(node.inputs) - len(gradients))
        return gradients if gradients[1:] else gradients[0]


class _Entry:
    """What the registry has for an op. Its item "type" is the gradient function."""

    def __init__(self, op: OpDef) -> None:
        self._op = op

    def __getitem__(self, key: str) -> _Present | None:
        return {"type": _Present(self._op), "location": None}[key]

    def __setitem__(self, key: str, gradient: Gradient) -> None:
        if key != "type":
            raise KeyError(key)
        is_own = isinstance(gradient, _Present)
        set_rule(self._op, gradient.rule if is_own else custom.as_rule(gradient, self._op.name))  # type: ignore[attr-defined]


class _Entries(dict[str, Any]):
    """The ops that have a gradient, and whatever was put here under other names."""

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or (name in OPS and OPS[name].gradient is not None)  # type: ignore[index]

    def __missing__(self, name: str) -> _Entry:
        if name not in self:
            raise KeyError(name)
        return _Entry(OPS[name])


class _Registry:
    _registry = _Entries()


_gradient_registry = _Registry()
