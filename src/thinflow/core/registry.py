"""The op registry: `op` defines one, and `raw` calls one by its TensorFlow name."""

from __future__ import annotations

import functools
import keyword
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any

import numpy as np

from thinflow.core.catalog import OPS
from thinflow.core.context import context, runs_here
from thinflow.core.convert import convert_to_tensor
from thinflow.core.dispatch import apply, explain_failure
from thinflow.core.dtypes import DType
from thinflow.core.opdef import QUIET, Attrs, DirectCall, OpDef, as_array
from thinflow.core.signature import REQUIRED, Argument
from thinflow.core.tensor import EagerTensor, Tensor
from thinflow.core.types import Array

_MOST_CACHED_ATTRS = 512


class Op(OpDef):
    """An op that can be called as `tf.raw_ops` are, but with positional inputs too.

    A call gives a tensor, a list for a list output, or a tuple for several outputs. With no
    output it gives the new node, or `None` when eager.
    """

    def __init__(self, *declaration: Any) -> None:
        super().__init__(*declaration)
        self.cached_attrs: dict[Any, Attrs] = {}

    def __call__(self, *arguments: Any, name: str | None = None, **given: object) -> Any:
        inputs: Sequence[Any] = arguments
        ready, arrays = len(arguments) == len(self.inputs) and not self.has_list_inputs, []
        key: list[Any] = []
        for tensor in arguments:
            if type(tensor) is EagerTensor:
                arrays.append(tensor._value)
            elif not isinstance(tensor, Tensor):
                ready = False
                break
            key.append(tensor.dtype)
        if not ready:
            inputs = self._convert(arguments, given)
            key = [tensor.dtype for tensor in inputs]
            arrays = [tensor._value for tensor in inputs if type(tensor) is EagerTensor]
        try:
            attrs = self.cached_attrs.get((*key, *given.items()) if given else tuple(key))
        except TypeError:  # A list, for one.
            attrs = None
        if attrs is None:
            attrs = self.attrs_for(key, given)
        if (
            attrs.direct
            and len(arrays) == len(inputs)
            and ((plain := context.plain) or runs_here())
        ):
            kernel, dtype, limit, _, _ = attrs.direct
            for array in arrays:
                if array.size >= limit:
                    break
            else:
                try:
                    array = QUIET.copy().run(kernel, *arrays)
                except (ValueError, IndexError, MemoryError) as error:
                    raise explain_failure(self, inputs, attrs, error) from None
                if type(array) is not np.ndarray:
                    array = as_array(array, dtype)
                result = EagerTensor(array, dtype)
                for recorder in () if plain else context.recorders:
                    recorder.record(self, inputs, attrs, (result,))
                return result
        outputs = apply(self, inputs, attrs, name)
        if self.single_output:
            return outputs[0]
        if not self.outputs:
            return context.graph and context.graph.nodes[-1]
        grouped = self.group(self.outputs, outputs, attrs)
        return grouped[0] if len(grouped) == 1 else tuple(grouped)

    def attrs_for(self, input_dtypes: Sequence[DType], given: Mapping[str, Any]) -> Attrs:
        """`bind`, remembered. An attribute given as `None` takes its default."""
        present = {
            name: tuple(value) if type(value) is list else value
            for name, value in given.items()
            if value is not None or name not in self.attributes or self._is_shape(name)
        }
        if self.has_functions:
            return self.bind(input_dtypes, present)
        key = (*input_dtypes, *present.items())
        try:
            attrs = self.cached_attrs.get(key)
        except TypeError:  # An array or a tensor among the attributes.
            return self.bind(input_dtypes, present)
        if attrs is None:
            # Hidden variables live in the cache, so an op that has them keeps it all.
            if len(self.cached_attrs) >= _MOST_CACHED_ATTRS and self.state is None:
                self.cached_attrs.clear()
            attrs = self.cached_attrs[key] = self.bind(input_dtypes, present)
            attrs.direct = self._direct_call(attrs)
        return attrs

    def _direct_call(self, attrs: Attrs) -> DirectCall | None:
        if not (self.kernel and self.kernel_checks_shapes and self.single_output):
            return None
        if self.effects or self.state:
            return None
        kernel = self.bound_rule("kernel", attrs)
        if self.has_list_inputs:
            kernel = functools.partial(self._with_lists, kernel, attrs)
        return DirectCall(kernel, attrs.output_dtypes[0], attrs.compile_from, self, attrs)

    def _with_lists(self, kernel: Callable[..., Array], attrs: Attrs, *arrays: Array) -> Array:
        return kernel(*self.group(self.inputs, arrays, attrs))

    def _is_shape(self, name: str) -> bool:
        return self.attributes[name].kind == "shape"

    def _convert(self, arguments: Sequence[Any], given: dict[str, Any]) -> list[Tensor]:
        """The flat input tensors. Takes inputs out of `given`, and adds the sizes of lists."""
        if len(arguments) > len(self.inputs):
            raise TypeError(f"{self.name} takes {len(self.inputs)} inputs; name its attributes.")
        values = list(arguments)
        for argument in self.inputs[len(values) :]:
            name = argument.name + "_" * keyword.iskeyword(argument.name)
            if name not in given:
                raise TypeError(f"{self.name} needs the input {name!r}.")
            values.append(given.pop(name))
        # Whatever is a tensor already decides its type attribute; plain values then follow it.
        decided: dict[str, Any] = {}
        groups = []
        for argument, value in zip(self.inputs, values, strict=True):
            items = self._items(argument, value) if argument.is_list else [value]
            for index, item in enumerate(items):
                if hasattr(type(item), "__tf_tensor__"):
                    if type(item) is not EagerTensor:
                        items[index] = item = convert_to_tensor(item)
                    if argument.type_attr:
                        decided.setdefault(argument.type_attr, item.dtype)
            groups.append(items)
        inputs: list[Tensor] = []
        for argument, items in zip(self.inputs, groups, strict=True):
            for index, item in enumerate(items):
                if not isinstance(item, Tensor):
                    items[index] = self._convert_plain(argument, item, decided, given)
            if argument.number_attr:
                given.setdefault(argument.number_attr, len(items))
            elif argument.type_list_attr:
                given[argument.type_list_attr] = tuple(item.dtype for item in items)
            inputs += items
        return inputs

    def _items(self, argument: Argument, value: object) -> list[Any]:
        if not hasattr(value, "__iter__") or isinstance(value, str | bytes):
            raise TypeError(f"{self.name} needs a list for {argument.name!r}, not {value!r}.")
        return list(value)

    def _convert_plain(
        self, argument: Argument, value: object, decided: dict[str, Any], given: Mapping[str, Any]
    ) -> Tensor:
        name = argument.type_attr
        if name is None:
            return convert_to_tensor(value, argument.dtype)
        wanted = decided.get(name) or given.get(name)
        if wanted is not None:
            return convert_to_tensor(value, wanted)
        attribute = self.attributes[name]
        tensor = convert_to_tensor(value)
        unsuitable = attribute.allowed is not None and tensor.dtype not in attribute.allowed
        if unsuitable and attribute.default is not REQUIRED and not hasattr(value, "dtype"):
            # Such as `[]` for a shape, which would be float32 by itself.
            tensor = convert_to_tensor(value, dtype_hint=attribute.default)
        decided[name] = tensor.dtype
        return tensor


def op(
    name: str, inputs: str = "", outputs: str = "", attrs: str = "", **allowed: frozenset[DType]
) -> Callable[[type], Op]:
    """Defines an op from a class that holds its rules and flags, and gives the op back.

    The signature has TensorFlow's names, in its order. An input or output is `x: T`,
    `index: int32`, `values: N*T`, `ref: ref T`, or `args: Tin` with `Tin: list(type)` among the
    attributes. An attribute is `axis: int = -1`, `strides: list(int)`, `out_type: type = int32`,
    `shape: shape = None` or `padding: {'SAME', 'VALID'}`. `T` and `N` need no declaration, and
    `T=FLOATS` limits a type attribute.

    Rules take one positional argument for each input (a list for a list input), and the attributes
    that they name as keyword-only parameters. They give one result for each output, likewise.

    - `shape(tensors)`: shapes, with `None` for what is unknown, or a `Handle`, or an input tensor
      to mean "like this one". Raises `ValueError` for shapes that cannot work. It also checks the
      inputs before a kernel or a lowering runs.
    - `kernel(arrays)`: arrays of exactly the output dtypes. It may return views and its inputs but
      never writes to them. A resource or variant arrives boxed and may be returned bare.
      `ValueError` and `IndexError` become `InvalidArgumentError`.
    - `lower(values)`: the op in `thinflow.compiler.prim`. With no `kernel`, it is the kernel too.
    - `gradient(node, *upstream)`: one upstream for each output and one result for each input,
      `None` where there is none. `node` is an `Application`. `differentiable = False` makes all
      of them `None`; an op with neither is an error to differentiate.
    - `known(tensors)`: what is known of the values while tracing; see `thinflow.core.static`.
    - `free_axes(node)`: the axes along which the op treats each position by itself, so that rows
      may be joined or cut there; see `thinflow.ops.common.axes`. Without it, none is.
    - `expand(node)`: a function that the runtime inlines in the node's place, or `None`.
      `thinflow.ops.common.composed` derives this and the other rules from a definition in ops.
    - `state()`: a new `Cell` that is private to a node, passed after the inputs to `kernel` and
      `lower`. Eager uses with equal attributes share one.

    Flags: `stateful` (it reads state, so is never folded or reordered), `effects` (it also runs
    when unused), `elementwise`, `rearranges` (its kernel only moves the elements of its `T`
    inputs, so works on partly known values), `kernel_checks_shapes` (eager calls skip the shape
    rule), and `compile_from` (the input size from which an eager call is compiled).

    Many strings may be a `thinflow.columns.Strings`, which any kernel may return. A kernel gets
    them as an array of `bytes` objects, unless its op has the flag `takes_columns`. With
    `rearranges` or `moves_strings` it gets their spans, which it must only move or set to zeros.
    """

    def define(rules: type) -> Op:
        members = {k: v for base in rules.__mro__[-2::-1] for k, v in vars(base).items()}
        return define_op(name, inputs, outputs, attrs, allowed, **members)

    return define


def define_op(
    name: str,
    inputs: str,
    outputs: str,
    attrs: str,
    allowed: Mapping[str, Any],
    /,
    **members: object,
) -> Op:
    """`op` without a class, for the constructors of op families."""
    if name in OPS.defined:
        raise ValueError(f"The op {name} is already defined.")
    made = Op(name, inputs, outputs, attrs, allowed)
    made.define(members)
    made.family = _module_being_imported()
    OPS[name] = made
    return made


def _module_being_imported() -> str:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame.f_globals.get("__name__", "") if frame else ""


def forget_eager_state() -> None:
    """Drops the hidden variables of eager ops, so that seeded random streams start again."""
    for each in list(OPS.defined.values()):
        if each.state is not None and isinstance(each, Op):
            each.cached_attrs.clear()


class _Raw:
    """`raw.AddV2(x, y)` finds its op when called, so op families need not import each other."""

    def __getattr__(self, name: str) -> Any:
        if name not in OPS:
            raise AttributeError(f"thinflow does not have the op {name}.")
        setattr(self, name, OPS[name])
        return OPS[name]


raw = _Raw()
