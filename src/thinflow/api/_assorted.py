"""Top-level names that are families of one or two."""

from __future__ import annotations

import functools
import math
import os
import re
import threading
import types
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from thinflow import api as tf
from thinflow.core import dtypes
from thinflow.core.context import init_scope
from thinflow.core.convert import make_eager
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.type_spec import NoneTensorSpec
from thinflow.core.types import TensorLike
from thinflow.formats import protos
from thinflow.formats.tensors import array_from_proto, array_to_proto

if TYPE_CHECKING:
    from thinflow.composite.sparse import SparseTensor

__all__ = [
    "CriticalSection",
    "NoneTensorSpec",
    "conv",
    "edit_distance",
    "extract_volume_patches",
    "fftnd",
    "ifftnd",
    "irfftnd",
    "load_library",
    "load_op_library",
    "make_ndarray",
    "make_tensor_proto",
    "rfftnd",
]


def make_tensor_proto(
    values: Any,
    dtype: Any = None,
    shape: Any = None,
    verify_shape: bool = False,
    allow_broadcast: bool = False,
) -> Any:
    """The `TensorProto` of plain values. The last of them fills up a larger `shape`."""
    if isinstance(values, protos.TensorProto):
        return values
    if verify_shape and allow_broadcast:
        raise ValueError("Give at most one of allow_broadcast and verify_shape.")
    tensor = make_eager(values, dtype and dtypes.as_dtype(dtype).base_dtype)
    array = tensor._value
    if shape is not None:
        shape = tuple(map(int, shape))
        room = math.prod(shape) - array.size
        if (verify_shape and shape != array.shape) or (allow_broadcast and room and array.size > 1):
            raise TypeError(f"Expected values of shape {shape}, but got {array.shape}.")
        if room < 0:
            raise ValueError(f"Too many elements provided: {array.size} for shape {shape}.")
        filler = array.ravel()[-1:] if array.size else tf.zeros([1], tensor.dtype).numpy()
        array = np.append(array, filler.repeat(room)).reshape(shape)
    return array_to_proto(array, tensor.dtype)


def make_ndarray(tensor: Any) -> np.ndarray:
    """The values of a `TensorProto`."""
    return array_from_proto(tensor).copy()


def edit_distance(
    hypothesis: SparseTensor,
    truth: SparseTensor,
    normalize: bool = True,
    name: str | None = "edit_distance",
) -> Tensor:
    """How many edits turn each sparse row into the true one; with `normalize`, per true item."""
    if not all(hasattr(each, "dense_shape") for each in (hypothesis, truth)):
        raise TypeError("`hypothesis` and `truth` must be sparse tensors.")
    parts = [part for s in (hypothesis, truth) for part in (s.indices, s.values, s.dense_shape)]
    return raw.EditDistance(*parts, normalize=normalize, name=name)


def extract_volume_patches(
    input: TensorLike,
    ksizes: TensorLike,
    strides: TensorLike,
    padding: str,
    name: str | None = None,
) -> Tensor:
    """`tf.image.extract_patches` for volumes."""
    return raw.ExtractVolumePatches(**locals())


def conv(
    input: TensorLike,
    filter: TensorLike,
    strides: Any,
    padding: str,
    explicit_paddings: Any = (),
    data_format: str = "CHANNELS_LAST",
    dilations: Any = (),
    batch_dims: int = 1,
    groups: int = 1,
    name: str | None = None,
) -> Tensor:
    """A convolution over 1 to 3 axes. The lists also cover one batch axis and the channels."""
    if data_format not in ("CHANNELS_FIRST", "CHANNELS_LAST"):
        raise ValueError(f"data_format is CHANNELS_FIRST or CHANNELS_LAST, not {data_format!r}.")
    x, spatial = tf.convert_to_tensor(input), len(strides) - 2
    filter = tf.convert_to_tensor(filter, x.dtype)
    first = data_format == "CHANNELS_FIRST"
    x.shape.assert_has_rank(batch_dims + spatial + 1)
    depth, own = x.shape[batch_dims if first else -1], filter.shape[-2]
    if None not in (depth, own) and depth != own * groups:
        raise ValueError(f"{groups} groups of {own} channels do not make the input's {depth}.")
    sizes = tf.shape(x)
    x = tf.reshape(x, tf.concat([[tf.reduce_prod(sizes[:batch_dims])], sizes[batch_dims:]], 0))
    if padding == "EXPLICIT":
        x, padding = tf.pad(x, np.reshape(explicit_paddings, (-1, 2))), "VALID"
    layout = ("NC{}" if first else "N{}C").format("DHW"[-spatial:])
    y = tf.nn.convolution(x, filter, strides, padding, layout, dilations or None)
    return tf.reshape(y, tf.concat([sizes[:batch_dims], tf.shape(y)[1:]], 0), name)


def fftnd(input: Any, fft_length: Any, axes: Any, name: str | None = None) -> Any:
    """The Fourier transform over some axes."""
    return raw.FFTND(**locals())


def ifftnd(input: Any, fft_length: Any, axes: Any, name: str | None = None) -> Any:
    """The inverse of `fftnd`."""
    return raw.IFFTND(**locals())


def rfftnd(
    input: Any, fft_length: Any, axes: Any, Tcomplex: Any = None, name: str | None = None
) -> Any:
    """`fftnd` of real values, without the mirrored half of the last axis."""
    return raw.RFFTND(**locals())


def irfftnd(
    input: Any, fft_length: Any, axes: Any, Treal: Any = None, name: str | None = None
) -> Any:
    """The inverse of `rfftnd`."""
    return raw.IRFFTND(**locals())


class CriticalSection:
    """Runs functions one at a time, whichever threads and graphs they are called from."""

    def __init__(
        self,
        name: str | None = None,
        shared_name: str | None = None,
        critical_section_def: Any = None,
        import_scope: str | None = None,
    ) -> None:
        if critical_section_def is not None or import_scope is not None:
            raise ValueError("critical_section_def and import_scope are not supported.")
        self.name = name or "CriticalSection"
        with init_scope():
            self._handle = raw.MutexV2(shared_name=shared_name)

    def execute(
        self, fn: Callable[[], Any], exclusive_resource_access: bool = True, name: str | None = None
    ) -> Tensor | int:
        """`fn()`, with the lock held. Nothing checks that no other section uses its resources."""
        if self in _inside.sections:
            raise ValueError(
                "Attempting to lock a CriticalSection in which we are already running."
            )
        held = raw.MutexLock(self._handle, name=name)
        _inside.sections += (self,)
        try:
            with tf.control_dependencies([held]):
                result = tf.nest.map_structure(_settled, fn())
        except BaseException:
            raw.ConsumeMutexLock(held)
            raise
        finally:
            _inside.sections = _inside.sections[:-1]
        with tf.control_dependencies([v for v in tf.nest.flatten(result) if _is_node(v)]):
            released = raw.ConsumeMutexLock(held)
        with tf.control_dependencies([released] if released else []):
            return tf.nest.map_structure(_settled, result)


class _Inside(threading.local):
    sections: tuple[CriticalSection, ...] = ()


_inside = _Inside()


def _is_node(value: TensorLike) -> bool:
    return isinstance(value, tf.Tensor | tf.Operation)


def _settled(value: TensorLike) -> Any:
    """A variable is read while the lock is held."""
    return tf.identity(value) if isinstance(value, tf.Tensor | tf.Variable) else value


def load_op_library(library_filename: Any) -> types.ModuleType:
    """Loads a library that registers ops through the C API. Gives a function for each op."""
    from thinflow.capi import loading

    module = types.ModuleType(Path(library_filename).stem)
    for name in loading.load_library(os.fspath(library_filename)):
        raw_op = getattr(tf.raw_ops, name)
        snake = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z])", "_", name).lower()
        vars(module).update({name: raw_op, snake: _with_positions(raw_op)})
    return module


def _with_positions(raw_op: Any) -> Callable[..., Any]:
    @functools.wraps(raw_op)
    def call(*args: Any, **kwargs: object) -> Any:
        return raw_op(**raw_op.__signature__.bind(*args, **kwargs).arguments)

    return call


def load_library(library_location: Any) -> None:
    """Loads a library of devices, ops, kernels or graph optimizers, or all those in a folder."""
    from thinflow.capi import loading
    from thinflow.runtime.devices.plugin_folders import libraries_at

    path = Path(library_location).absolute()
    if not path.exists():
        raise FileNotFoundError(f"There is no library or folder at {path}.")
    for each in libraries_at(str(path)):
        loading.load_library(each)
