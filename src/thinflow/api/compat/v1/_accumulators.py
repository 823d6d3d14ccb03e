"""Accumulators, which sum the gradients that are not stale and give them out once enough are in."""

from __future__ import annotations

import thinflow.api as tf
from thinflow.api.compat.v1._values import IndexedSlicesValue
from thinflow.core.graph import Operation
from thinflow.core.registry import raw
from thinflow.core.tensor import SymbolicTensor, Tensor
from thinflow.core.types import DTypeLike, ShapeLike, TensorLike


class ConditionalAccumulatorBase:
    """Counts the gradients that came since the last was taken, and knows the global step."""

    _prefix = "Resource"

    def __init__(self, dtype: DTypeLike, shape: ShapeLike, accumulator_ref: SymbolicTensor) -> None:
        self.dtype, self._shape = tf.as_dtype(dtype), tf.TensorShape(shape)
        self.accumulator_ref = accumulator_ref
        self.name = None if tf.executing_eagerly() else accumulator_ref.op.name.rpartition("/")[2]

    def num_accumulated(self, name: str | None = None) -> Tensor:
        """How many gradients are in the sum."""
        count = getattr(raw, f"{self._prefix}AccumulatorNumAccumulated")
        return count(self.accumulator_ref, name=name or f"{self.name}_NumAccumulated")

    def set_global_step(self, new_global_step: TensorLike, name: str | None = None) -> Operation:
        """The node after which the gradients of earlier steps are dropped."""
        set_step = getattr(raw, f"{self._prefix}AccumulatorSetGlobalStep")
        return set_step(self.accumulator_ref, tf.cast(new_global_step, tf.int64), name=name)


class ConditionalAccumulator(ConditionalAccumulatorBase):
    """Gives the "MEAN" or the "SUM" of dense gradients."""

    def __init__(
        self,
        dtype: DTypeLike,
        shape: ShapeLike = None,
        shared_name: str | None = None,
        name: str = "conditional_accumulator",
        reduction_type: str = "MEAN",
    ) -> None:
        attrs = {"shared_name": shared_name, "reduction_type": reduction_type, "name": name}
        handle = raw.ResourceConditionalAccumulator(dtype=dtype, shape=shape, **attrs)
        super().__init__(dtype, shape, handle)

    def apply_grad(
        self, grad: TensorLike, local_step: TensorLike = 0, name: str | None = None
    ) -> Operation:
        """The node that adds a gradient, unless `local_step` is before the global step."""
        grad, step = tf.convert_to_tensor(grad, self.dtype), tf.cast(local_step, tf.int64)
        grad.shape.assert_is_compatible_with(self._shape)
        return raw.ResourceAccumulatorApplyGradient(self.accumulator_ref, step, grad, name=name)

    def take_grad(self, num_required: TensorLike, name: str | None = None) -> Tensor:
        """Waits for enough gradients, takes them all, and adds one to the global step."""
        handle = self.accumulator_ref
        taken = raw.ResourceAccumulatorTakeGradient(
            handle, num_required, dtype=self.dtype, name=name
        )
        taken.set_shape(self._shape)
        return taken


class SparseConditionalAccumulator(ConditionalAccumulatorBase):
    """Gives, for each row, the "MEAN" or the "SUM" of the gradients that have that row."""

    _prefix = ""

    def __init__(
        self,
        dtype: DTypeLike,
        shape: ShapeLike = None,
        shared_name: str | None = None,
        name: str = "sparse_conditional_accumulator",
        reduction_type: str = "MEAN",
    ) -> None:
        attrs = {"shared_name": shared_name, "reduction_type": reduction_type, "name": name}
        handle = raw.SparseConditionalAccumulator(dtype=dtype, shape=shape, **attrs)
        super().__init__(dtype, shape, handle)

    def apply_grad(
        self,
        grad_indices: TensorLike,
        grad_values: TensorLike,
        grad_shape: TensorLike | None = None,
        local_step: TensorLike = 0,
        name: str | None = None,
    ) -> Operation:
        """The node that adds some rows, unless `local_step` is before the global step."""
        return raw.SparseAccumulatorApplyGradient(
            self.accumulator_ref,
            tf.cast(local_step, tf.int64),
            tf.cast(grad_indices, tf.int64),
            tf.convert_to_tensor(grad_values, self.dtype),
            tf.cast([] if grad_shape is None else grad_shape, tf.int64),
            has_known_shape=grad_shape is not None,
            name=name,
        )

    def apply_indexed_slices_grad(
        self,
        grad: tf.IndexedSlices | IndexedSlicesValue,
        local_step: TensorLike = 0,
        name: str | None = None,
    ) -> Operation:
        """`apply_grad` of an `IndexedSlices`."""
        return self.apply_grad(grad.indices, grad.values, grad.dense_shape, local_step, name)

    def take_grad(self, num_required: TensorLike, name: str | None = None) -> tuple[Tensor, ...]:
        """Waits for enough gradients, and takes their indices, values and shape."""
        return tf.raw_ops.SparseAccumulatorTakeGradient(
            handle=self.accumulator_ref, num_required=num_required, dtype=self.dtype, name=name
        )

    def take_indexed_slices_grad(
        self, num_required: TensorLike, name: str | None = None
    ) -> tf.IndexedSlices:
        """`take_grad` as an `IndexedSlices`."""
        indices, values, shape = self.take_grad(num_required, name)
        return tf.IndexedSlices(values, indices, shape)
