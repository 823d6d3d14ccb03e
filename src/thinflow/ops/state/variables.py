"""Ops that make, read and update resource variables."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.ir import Value
from thinflow.core.dtypes import INDICES, NUMBERS, DType
from thinflow.core.errors import NotFoundError, OutOfRangeError
from thinflow.core.graph import Application
from thinflow.core.opdef import QUIET
from thinflow.core.registry import define_op, op, raw
from thinflow.core.resources import Cell
from thinflow.core.shapes import SCALAR, UNKNOWN, TensorShape
from thinflow.core.tensor import Handle, Tensor
from thinflow.core.types import Array, ArrayLike, Gradients, InferredShape
from thinflow.ops.array import gathering, scattering, slicing
from thinflow.ops.common import axes as free
from thinflow.ops.common.lowering import LoweredVariable
from thinflow.ops.functions import array

# The shared name by which TensorFlow asks for a variable that nothing else shares.
_ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"
# From this many bytes, finding out that an array can be changed costs less than a new one.
_WORTH_REUSING = 4096
# NumPy combines repeated rows one element at a time, so an eager scatter compiles early.
_COMPILE_FROM = 1 << 15


def cell_of(resource: np.ndarray, dtype: DType | None = None) -> Cell:
    """The variable behind a handle, in a kernel."""
    cell = resource[()]
    if not isinstance(cell, Cell):
        raise ValueError(f"The resource must be a variable, but it is a {type(cell).__name__}")
    if dtype is not None and cell.dtype is not dtype:
        raise ValueError(f"Variable {cell.name} has dtype {cell.dtype.name}, not {dtype.name}")
    return cell


def held_shape(resource: Tensor, dtype: DType | None = None) -> TensorShape:
    """The static shape of the variable behind a handle."""
    handle = resource.handle_data
    if handle is None:
        return UNKNOWN
    if dtype is not None and handle.dtype is not dtype:
        raise ValueError(f"The variable has dtype {handle.dtype.name}, not {dtype.name}")
    return handle.shape


@contextlib.contextmanager
def changing(cell: Cell) -> Iterator[np.ndarray]:
    """A variable's array to change in place. It is a copy if anything else refers to the value."""
    with cell.lock, np.errstate(all="ignore"):
        value = cell.take_if_sole()
        if value is None:
            cell.array = value = cell.read().copy()
        yield value


@op(
    "VarHandleOp",
    outputs="resource: resource",
    attrs="container: string = '', shared_name: string = '', debug_name: string = '', "
    "dtype: type, shape: shape, allowed_devices: list(string) = []",
)
class VarHandleOp:
    differentiable = False

    def shape(*, dtype: DType, shape: TensorShape) -> InferredShape:
        return Handle(shape, dtype)

    def state(*, dtype: DType, shape: TensorShape, shared_name: str) -> Cell:
        return Cell(dtype, shape, shared_name)

    def kernel(shared: Any, *, shared_name: str, debug_name: str) -> object:
        cell = shared[()]
        if shared_name in ("", _ANONYMOUS):
            return Cell(cell.dtype, cell.shape, debug_name or "Variable")
        return cell


@op("ReadVariableOp", "resource: resource", "value: dtype", "dtype: type")
class ReadVariableOp:
    stateful = True
    kernel_checks_shapes = True

    def shape(resource: Tensor, *, dtype: DType) -> InferredShape:
        return held_shape(resource, dtype)

    def kernel(resource: Array, *, dtype: DType) -> Array:
        return cell_of(resource, dtype).read()

    def lower(resource: LoweredVariable) -> Value:
        return resource.read()

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        return upstream


class _Write:
    effects = True
    differentiable = False


@op("AssignVariableOp", "resource: resource, value: dtype", "", "validate_shape: bool = False")
class AssignVariableOp(_Write):
    kernel_checks_shapes = True

    def shape(resource: Tensor, value: Tensor) -> None:
        held_shape(resource, value.dtype).assert_is_compatible_with(value.shape)

    def kernel(resource: Array, value: Array, *, dtype: DType, validate_shape: bool) -> None:
        cell = cell_of(resource, dtype)
        cell.shape.assert_is_compatible_with(value.shape)
        if validate_shape and cell.value_shape is not None:
            require_same_shape(cell.read(), value)
        cell.write(value)

    def lower(resource: LoweredVariable, value: Value, *, validate_shape: bool) -> None:
        if validate_shape:
            raise prim.NotLowerable("the variable may have no value yet to compare with")
        resource.write(value)


def require_same_shape(present: Array | Value, value: Array | Value) -> None:
    if present.shape != value.shape:
        raise ValueError(
            f"Cannot update variable with shape {list(present.shape)} using a Tensor with shape "
            f"{list(value.shape)}, shapes must be equal"
        )


def _assignment(name: str, combine: np.ufunc) -> None:
    def kernel(resource: Array, value: Array, *, dtype: DType) -> None:
        cell = cell_of(resource, dtype)
        with cell.lock:
            own = cell.take_if_sole() if value.nbytes >= _WORTH_REUSING else None
            present = cell.read() if own is None else own
            require_same_shape(present, value)
            cell.write(np.asarray(QUIET.copy().run(combine, present, value, out=own)))

    def lower(resource: LoweredVariable, value: Value) -> None:
        present = resource.read()
        require_same_shape(present, value)
        resource.write(present + value if combine is np.add else present - value)

    rules = {"shape": AssignVariableOp.shape, "kernel": kernel, "lower": lower}
    inputs = "resource: resource, value: dtype"
    _writer(name, inputs, "", {"dtype": NUMBERS}, kernel_checks_shapes=True, **rules)


def _writer(
    name: str, inputs: str, attrs: str, allowed: Mapping[str, Any], **members: object
) -> None:
    define_op(name, inputs, "", attrs, allowed, effects=True, differentiable=False, **members)


_assignment("AssignAddVariableOp", np.add)
_assignment("AssignSubVariableOp", np.subtract)


@op("VarIsInitializedOp", "resource: resource", "is_initialized: bool")
class VarIsInitializedOp:
    stateful = True
    differentiable = False

    def shape(resource: Tensor) -> InferredShape:
        return SCALAR

    def kernel(resource: Array) -> ArrayLike:
        return cell_of(resource).value_shape is not None


@op("DestroyResourceOp", "resource: resource", "", "ignore_lookup_error: bool = True")
class DestroyResourceOp(_Write):
    def kernel(resource: Array, *, ignore_lookup_error: bool) -> None:
        # Other resources are freed with their last handle.
        cell = resource[()]
        if isinstance(cell, Cell):
            with cell.lock:
                if cell.value_shape is None and not ignore_lookup_error:
                    raise NotFoundError.of(f"Variable {cell.name} does not exist.")
                cell.clear()


@op("DisableCopyOnRead", "resource: resource")
class DisableCopyOnRead:
    """A hint that is always met: reading a variable never copies it."""

    differentiable = False

    def kernel(resource: Array) -> None:
        cell_of(resource)

    def lower(resource: LoweredVariable) -> None:
        return None


@op(
    "VariableShape",
    "input: resource",
    "output: out_type",
    "out_type: type = int32",
    out_type=INDICES,
)
class VariableShape:
    stateful = True
    differentiable = False

    def shape(input: Tensor) -> InferredShape:
        return [held_shape(input).rank]

    def known(input: Tensor) -> object:
        return held_shape(input).as_list() if held_shape(input) else None

    def kernel(input: Array, *, out_type: DType) -> Array:
        return np.array(cell_of(input).read().shape, out_type.numpy)

    def lower(input: LoweredVariable, *, out_type: DType) -> Value:
        return prim.constant(list(input.read().shape), out_type)


@op("ResourceCountUpTo", "resource: resource", "output: T", "limit: int, T: type", T=INDICES)
class ResourceCountUpTo(_Write):
    def shape(resource: Tensor, *, T: DType) -> InferredShape:
        return held_shape(resource, T).with_rank(0)

    def kernel(resource: Array, *, limit: int, T: DType) -> Array:
        cell = cell_of(resource, T)
        with cell.lock:
            count = cell.read()
            if count >= limit:
                raise OutOfRangeError.of(f"Reached limit of {limit}")
            cell.write(np.asarray(count + 1))
        return count


def _sizes_of(resource: Tensor) -> Tensor:
    static = held_shape(resource)
    if static.is_fully_defined():
        return array.as_indices(static, fresh=True)
    return raw.VariableShape(resource)


@op(
    "ResourceGather",
    "resource: resource, indices: Tindices",
    "output: dtype",
    "batch_dims: int = 0, validate_indices: bool = True, dtype: type",
    Tindices=INDICES,
)
class ResourceGather:
    stateful = True
    kernel_checks_shapes = True

    def shape(resource: Tensor, indices: Tensor, *, batch_dims: int, dtype: DType) -> InferredShape:
        params = held_shape(resource, dtype)
        return gathering.gathered_shape(params, indices.shape, batch_dims, batch_dims)

    def free_axes(node: Application) -> free.FreeAxes:
        return free.gathering(node, None, 0, node.batch_dims)

    def kernel(resource: Array, indices: Array, *, batch_dims: int, dtype: DType) -> Array:
        params = cell_of(resource, dtype).read()
        return gathering.gather_array(params, indices, batch_dims, batch_dims)

    def lower(resource: LoweredVariable, indices: Value, *, batch_dims: int) -> Value:
        return gathering.lower_gather(resource.read(), indices, batch_dims, batch_dims)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        sizes, batch = _sizes_of(node.resource), node.batch_dims
        return gathering.gather_gradient(sizes, node.indices, batch, batch, upstream), None


@op(
    "ResourceGatherNd",
    "resource: resource, indices: Tindices",
    "output: dtype",
    "dtype: type",
    Tindices=INDICES,
)
class ResourceGatherNd:
    stateful = True

    def shape(resource: Tensor, indices: Tensor, *, dtype: DType) -> InferredShape:
        return gathering.gathered_nd_shape(held_shape(resource, dtype), indices.shape)

    def kernel(resource: Array, indices: Array, *, dtype: DType) -> Array:
        params = cell_of(resource, dtype).read()
        gathering.gathered_nd_shape(TensorShape(params.shape), TensorShape(indices.shape))
        return gathering.gather_nd_array(params, indices)

    def lower(resource: LoweredVariable, indices: Value) -> Value:
        return gathering.lower_gather_nd(resource.read(), indices)

    def gradient(node: Application, upstream: Tensor) -> Gradients:
        return gathering.gather_nd_gradient(_sizes_of(node.resource), node.indices, upstream), None


def _check_row_updates(params: TensorShape, indices: TensorShape, updates: TensorShape) -> None:
    wanted = indices + params.with_rank_at_least(1)[1:]
    if updates.rank != 0 and not updates.is_compatible_with(wanted):
        raise ValueError(
            "updates must be a scalar or have shape indices.shape + variable.shape[1:], which is "
            f"{wanted}, but has shape {updates}"
        )


def _scatter(kind: str) -> None:
    def shape(resource: Tensor, indices: Tensor, updates: Tensor) -> None:
        _check_row_updates(held_shape(resource, updates.dtype), indices.shape, updates.shape)

    def kernel(resource: Array, indices: Array, updates: Array, *, dtype: DType) -> None:
        with changing(cell_of(resource, dtype)) as value:
            _check_row_updates(*(TensorShape(each.shape) for each in (value, indices, updates)))
            gathering.require_rows(indices, len(value))
            slices = np.broadcast_to(updates, indices.shape + value.shape[1:])
            slices = slices.reshape(indices.size, *value.shape[1:])
            scattering.combine_rows(kind, value, indices.ravel(), slices)

    def lower(resource: LoweredVariable, indices: Value, updates: Value) -> None:
        value = resource.read()
        rows = gathering.check_rows(indices, value.shape[0])
        resource.write(scattering.lower_combine(kind, value, rows, updates))

    allowed = {"Tindices": INDICES} | ({} if kind == "Update" else {"dtype": NUMBERS})
    inputs = "resource: resource, indices: Tindices, updates: dtype"
    _writer(
        f"ResourceScatter{kind}",
        inputs,
        "",
        allowed,
        shape=shape,
        kernel=kernel,
        lower=lower,
        compile_from=_COMPILE_FROM,
    )


def _scatter_nd(kind: str) -> None:
    def shape(ref: Tensor, indices: Tensor, updates: Tensor) -> None:
        scattering.check_scatter_nd(held_shape(ref, updates.dtype), indices.shape, updates.shape)

    def kernel(
        ref: Array, indices: Array, updates: Array, *, T: DType, bad_indices_policy: str
    ) -> None:
        with changing(cell_of(ref, T)) as value:
            scattering.scatter_nd_into(kind, value, indices, updates, bad_indices_policy)

    def lower(
        ref: LoweredVariable, indices: Value, updates: Value, *, bad_indices_policy: str
    ) -> None:
        ref.write(
            scattering.lower_scatter_nd(kind, ref.read(), indices, updates, bad_indices_policy)
        )

    inputs = "ref: resource, indices: Tindices, updates: T"
    attrs = f"use_locking: bool = True, {gathering.POLICY}"
    rules = {"shape": shape, "kernel": kernel, "lower": lower, "compile_from": _COMPILE_FROM}
    _writer(f"ResourceScatterNd{kind}", inputs, attrs, {"Tindices": INDICES}, **rules)


for _kind in ("Update", "Add", "Sub", "Mul", "Div", "Min", "Max"):
    _scatter(_kind)
for _kind in ("Update", "Add", "Sub", "Min", "Max"):
    _scatter_nd(_kind)


@op(
    "ResourceStridedSliceAssign",
    f"ref: resource, {slicing.BOUNDS}, value: T",
    "",
    slicing.MASK_ATTRS,
    Index=INDICES,
)
class ResourceStridedSliceAssign(_Write):
    def shape(
        ref: Tensor, begin: Tensor, end: Tensor, strides: Tensor, value: Tensor, **masks: object
    ) -> None:
        slicing.check_update(held_shape(ref, value.dtype), (begin, end, strides), value, masks)

    def kernel(
        ref: Array, begin: Array, end: Array, strides: Array, value: Array, **masks: Any
    ) -> None:
        with changing(cell_of(ref, masks["T"])) as present:
            present[slicing.array_key((begin, end, strides), masks)] = value

    def lower(
        ref: LoweredVariable,
        begin: Value,
        end: Value,
        strides: Value,
        value: Value,
        **masks: object,
    ) -> None:
        ref.write(slicing.lower_update(ref.read(), (begin, end, strides), value, masks))
