"""Ops that take one step of an optimizer, as saved training graphs use them.

A step is one formula in primitives. It takes the variables' values, then the other inputs by name,
and gives the new values. The op for whole variables and the op for some rows both derive from it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.ir import Value
from thinflow.compiler.prim.repeats import update_rows
from thinflow.core.dtypes import INDICES, INEXACT, DType
from thinflow.core.registry import define_op
from thinflow.core.shapes import TensorShape
from thinflow.core.tensor import Tensor
from thinflow.ops.array.gathering import check_rows, require_rows
from thinflow.ops.common import compiled
from thinflow.ops.state.variables import cell_of, changing, held_shape, require_same_shape

Values = tuple[Value, ...]
Formula = Callable[..., Values]
_GRADIENT = ("grad", "delta")
# NumPy takes a dozen passes over a gradient, so an eager step soon pays for its compilation.
_COMPILE_FROM = 1 << 14


def _declaration(variables: list[str], others: list[str]) -> str:
    kinds = {"indices": "Tindices", "global_step": "int64"} | dict.fromkeys(variables, "resource")
    return ", ".join(f"{name}: {kinds.get(name, 'T')}" for name in variables + others)


def _check(shapes: list[TensorShape], given: dict[str, Any]) -> None:
    common = shapes[0]
    for shape in shapes[1:]:
        common = common.merge_with(shape)
    if "indices" in given:
        common = TensorShape(given["indices"].shape).with_rank(1) + common.with_rank_at_least(1)[1:]
    for name, tensor in given.items():
        wanted = common if name in _GRADIENT else TensorShape(None if name == "indices" else [])
        if not wanted.is_compatible_with(tensor.shape):
            raise ValueError(f"{name} must have shape {wanted}, but has shape {tensor.shape}")


def _stepped(
    formula: Formula, values: Sequence[Value], given: Mapping[str, Value], flags: Mapping[str, bool]
) -> list[Value]:
    """The new values. 16-bit floats are rounded only at the end."""
    dtype = values[0].dtype
    wide = [prim.widen(value) for value in values]
    named = {
        "grad" if name in _GRADIENT else name: prim.convert(value, wide[0].dtype)
        for name, value in given.items()
    }
    return [prim.convert(value, dtype) for value in formula(*wide, **named, **flags)]


def _for_kernel(*arguments: Any) -> list[Value]:
    """`_stepped` for the variables' values, the others, the formula, their names and its flags."""
    *inputs, formula, names, flags = arguments
    count = len(inputs) - len(names)
    given = dict(zip(names, inputs[count:], strict=True))
    return _stepped(formula, inputs[:count], given, dict(flags))


def _lower_sparse(
    formula: Formula, tables: list[Value], given: dict[str, Value], flags: Mapping[str, bool]
) -> list[Value]:
    indices, grad = given.pop("indices"), given["grad"]
    if grad.shape != indices.shape + tables[0].shape[1:]:
        raise ValueError("grad must have one row for each index")
    rows = check_rows(indices, tables[0].shape[0])
    if grad.size == 0:
        return []

    def step(values: Sequence[Value], grad: Value) -> list[Value]:
        return _stepped(formula, values, {**given, "grad": grad}, flags)

    return update_rows(step, tables, rows, grad)


def _rounds(indices: np.ndarray) -> list[np.ndarray]:
    """The positions of the indices, in groups within which no row occurs twice."""
    groups: list[list[int]] = []
    seen: dict[int, int] = {}
    for place, row in enumerate(indices.tolist()):
        seen[row] = number = seen.get(row, -1) + 1
        if number == len(groups):
            groups.append([])
        groups[number].append(place)
    return list(map(np.array, groups))


def _define(
    name: str, variables: list[str], others: list[str], flag: str, formula: Formula
) -> None:
    count = len(variables)

    def by_name(inputs: Any) -> dict[str, Any]:
        return dict(zip(others, inputs[count:], strict=True))

    def flags(attrs: Mapping[str, Any]) -> dict[str, bool]:
        return {key: attrs[key] for key in flag.split(":")[:1] if key}

    def shape(*inputs: Tensor, T: DType) -> None:
        _check([held_shape(resource, T) for resource in inputs[:count]], by_name(inputs))

    def lower(*inputs: Any, **attrs: object) -> None:
        values, given = [resource.read() for resource in inputs[:count]], by_name(inputs)
        for other in values[1:]:
            require_same_shape(values[0], other)
        if "indices" in given:
            results = _lower_sparse(formula, values, given, flags(attrs))
        else:
            require_same_shape(values[0], next(given[key] for key in _GRADIENT if key in given))
            results = _stepped(formula, values, given, flags(attrs))
        for resource, value in zip(inputs, results, strict=False):
            resource.write(value)

    def kernel(*inputs: Any, **attrs: Any) -> None:
        dtype, given = attrs["T"], by_name(inputs)
        cells = [cell_of(resource, dtype) for resource in inputs[:count]]
        with contextlib.ExitStack() as stack:
            held = {cell: stack.enter_context(changing(cell)) for cell in sorted({*cells}, key=id)}
            arrays = [held[cell] for cell in cells]
            _check([TensorShape(array.shape) for array in arrays], given)
            indices = given.pop("indices")
            require_rows(indices, len(arrays[0]))
            for places in _rounds(indices):
                rows, part = indices[places], {**given, "grad": given["grad"][places]}
                known = [*(array[rows] for array in arrays), *part.values()]
                options = formula, tuple(part), tuple(flags(attrs).items())
                results = compiled.evaluate(_for_kernel, known, [dtype] * count, *options)
                for array, result in zip(arrays, results, strict=True):
                    array[rows] = result

    define_op(
        name,
        _declaration(variables, others),
        "",
        "use_locking: bool = False" + (flag and f", {flag}"),
        {"T": INEXACT, "Tindices": INDICES},
        effects=True,
        differentiable=False,
        shape=shape,
        lower=lower,
        compile_from=_COMPILE_FROM,
        **({"kernel": kernel} if "indices" in others else {}),
    )


def _step(
    name: str, variables: str, dense: str, sparse: str = "", flag: str = ""
) -> Callable[[Formula], Formula]:
    """Defines the ops of a formula. `dense` and `sparse` are the other inputs of each, in order."""

    def define(formula: Formula) -> Formula:
        _define(f"ResourceApply{name}", variables.split(), dense.split(), flag, formula)
        if sparse:
            _define(f"ResourceSparseApply{name}", variables.split(), sparse.split(), flag, formula)
        return formula

    return define


_NESTEROV = "use_nesterov: bool = False"
_UPDATE_SLOTS = "update_slots: bool = True"
_BY_RATE = "multiply_linear_by_lr: bool = False"


def _sign(x: Value) -> Value:
    return prim.select(x > 0, 1, prim.select(x < 0, -1, x))


def _shrunk(x: Value, amount: Value) -> Value:
    """Moved toward zero by `amount`, but not past it."""
    return _sign(x) * prim.max(prim.abs(x) - prim.max(amount, 0), 0)


def _averaged(mean: Value, value: Value, decay: Value) -> Value:
    return mean + (value - mean) * (1 - decay)


@_step("GradientDescent", "var", "alpha delta")
def _descent(var: Value, *, alpha: Value, grad: Value) -> Values:
    return (var - grad * alpha,)


@_step("ProximalGradientDescent", "var", "alpha l1 l2 delta", "alpha l1 l2 grad indices")
def _proximal(var: Value, *, alpha: Value, l1: Value, l2: Value, grad: Value) -> Values:
    return (_shrunk(var - grad * alpha, alpha * l1) / (1 + alpha * l2),)


@_step("Momentum", "var accum", "lr grad momentum", "lr grad indices momentum", _NESTEROV)
def _momentum(
    var: Value, accum: Value, *, lr: Value, grad: Value, momentum: Value, use_nesterov: bool
) -> Values:
    accum = accum * momentum + grad
    return var - (grad * lr + accum * momentum * lr if use_nesterov else accum * lr), accum


@_step("KerasMomentum", "var accum", "lr grad momentum", "lr grad indices momentum", _NESTEROV)
def _velocity(
    var: Value, accum: Value, *, lr: Value, grad: Value, momentum: Value, use_nesterov: bool
) -> Values:
    accum = accum * momentum - grad * lr
    return var + (accum * momentum - grad * lr if use_nesterov else accum), accum


@_step("Adagrad", "var accum", "lr grad", "lr grad indices", _UPDATE_SLOTS)
@_step("AdagradV2", "var accum", "lr epsilon grad", "lr epsilon grad indices", _UPDATE_SLOTS)
def _adagrad(
    var: Value,
    accum: Value,
    *,
    lr: Value,
    grad: Value,
    update_slots: bool,
    epsilon: Value | int = 0,
) -> Values:
    accum = accum + grad * grad if update_slots else accum
    return var - grad * lr / (prim.sqrt(accum) + epsilon), accum


@_step("ProximalAdagrad", "var accum", "lr l1 l2 grad", "lr l1 l2 grad indices")
def _proximal_adagrad(
    var: Value, accum: Value, *, lr: Value, l1: Value, l2: Value, grad: Value
) -> Values:
    accum = accum + grad * grad
    return *_proximal(var, alpha=lr / prim.sqrt(accum), l1=l1, l2=l2, grad=grad), accum


@_step(
    "AdagradDA",
    "var gradient_accumulator gradient_squared_accumulator",
    "grad lr l1 l2 global_step",
    "grad indices lr l1 l2 global_step",
)
def _dual_averaging(
    var: Value,
    sums: Value,
    squares: Value,
    *,
    grad: Value,
    lr: Value,
    l1: Value,
    l2: Value,
    global_step: Value,
) -> Values:
    sums, squares = sums + grad, squares + grad * grad
    scale = l2 * global_step * lr + prim.sqrt(squares)
    return -lr * _shrunk(sums, global_step * l1) / scale, sums, squares


@_step("Adadelta", "var accum accum_update", "lr rho epsilon grad", "lr rho epsilon grad indices")
def _adadelta(
    var: Value, accum: Value, moves: Value, *, lr: Value, rho: Value, epsilon: Value, grad: Value
) -> Values:
    accum = _averaged(accum, grad * grad, rho)
    move = prim.sqrt(moves + epsilon) / prim.sqrt(accum + epsilon) * grad
    return var - move * lr, accum, _averaged(moves, move * move, rho)


_RMS_INPUTS = "lr rho momentum epsilon grad"


@_step("RMSProp", "var ms mom", _RMS_INPUTS, f"{_RMS_INPUTS} indices")
def _rms(
    var: Value,
    ms: Value,
    mom: Value,
    *,
    lr: Value,
    rho: Value,
    momentum: Value,
    epsilon: Value,
    grad: Value,
) -> Values:
    ms = _averaged(ms, grad * grad, rho)
    mom = mom * momentum + grad * lr / prim.sqrt(ms + epsilon)
    return var - mom, ms, mom


@_step("CenteredRMSProp", "var mg ms mom", _RMS_INPUTS, f"{_RMS_INPUTS} indices")
def _centered_rms(
    var: Value, mg: Value, ms: Value, mom: Value, *, epsilon: Value, **given: Value
) -> Values:
    mg = _averaged(mg, given["grad"], given["rho"])
    var, ms, mom = _rms(var, ms, mom, epsilon=epsilon - mg * mg, **given)
    return var, mg, ms, mom


@_step(
    "Ftrl", "var accum linear", "grad lr l1 l2 lr_power", "grad indices lr l1 l2 lr_power", _BY_RATE
)
@_step(
    "FtrlV2",
    "var accum linear",
    "grad lr l1 l2 l2_shrinkage lr_power",
    "grad indices lr l1 l2 l2_shrinkage lr_power",
    _BY_RATE,
)
def _ftrl(
    var: Value,
    accum: Value,
    linear: Value,
    *,
    grad: Value,
    lr: Value,
    l1: Value,
    l2: Value,
    multiply_linear_by_lr: bool,
    **given: Value,
) -> Values:
    grown = accum + grad * grad
    before, after = (prim.pow(each, -given["lr_power"]) for each in (accum, grown))
    if "l2_shrinkage" in given:
        grad = grad + 2 * given["l2_shrinkage"] * var
    if multiply_linear_by_lr:
        grad, l1, l2 = grad * lr, l1 * lr, l2 * lr
    else:
        before, after = before / lr, after / lr
    linear = linear + grad - (after - before) * var
    var = prim.select(prim.abs(linear) > l1, -_shrunk(linear, l1) / (after + 2 * l2), 0)
    return var, grown, linear


_ADAM_INPUTS = "beta1_power beta2_power lr beta1 beta2 epsilon grad"


def _moments(m: Value, v: Value, given: Mapping[str, Value]) -> tuple[Value, Value, Value]:
    """Adam's two moments, and its rate with their bias corrected."""
    grad = given["grad"]
    rate = given["lr"] * prim.sqrt(1 - given["beta2_power"]) / (1 - given["beta1_power"])
    return _averaged(m, grad, given["beta1"]), _averaged(v, grad * grad, given["beta2"]), rate


@_step("Adam", "var m v", _ADAM_INPUTS, flag=_NESTEROV)
def _adam(
    var: Value, m: Value, v: Value, *, epsilon: Value, use_nesterov: bool, **given: Value
) -> Values:
    m, v, rate = _moments(m, v, given)
    direction = _averaged(m, given["grad"], given["beta1"]) if use_nesterov else m
    return var - direction * rate / (prim.sqrt(v) + epsilon), m, v


@_step("AdamWithAmsgrad", "var m v vhat", _ADAM_INPUTS)
def _amsgrad(
    var: Value, m: Value, v: Value, vhat: Value, *, epsilon: Value, **given: Value
) -> Values:
    m, v, rate = _moments(m, v, given)
    vhat = prim.max(vhat, v)
    return var - m * rate / (prim.sqrt(vhat) + epsilon), m, v, vhat


@_step("AdaMax", "var m v", "beta1_power lr beta1 beta2 epsilon grad")
def _adamax(
    var: Value, m: Value, v: Value, *, lr: Value, epsilon: Value, grad: Value, **given: Value
) -> Values:
    m, v = _averaged(m, grad, given["beta1"]), prim.max(given["beta2"] * v, prim.abs(grad))
    return var - lr / (1 - given["beta1_power"]) * (m / (v + epsilon)), m, v


@_step("AddSign", "var m", "lr alpha sign_decay beta grad")
def _add_sign(
    var: Value, m: Value, *, lr: Value, alpha: Value, sign_decay: Value, beta: Value, grad: Value
) -> Values:
    m = _averaged(m, grad, beta)
    return var - lr * (alpha + sign_decay * _sign(grad) * _sign(m)) * grad, m


@_step("PowerSign", "var m", "lr logbase sign_decay beta grad")
def _power_sign(
    var: Value, m: Value, *, lr: Value, logbase: Value, sign_decay: Value, beta: Value, grad: Value
) -> Values:
    m = _averaged(m, grad, beta)
    return var - lr * prim.exp(logbase * sign_decay * _sign(grad) * _sign(m)) * grad, m
