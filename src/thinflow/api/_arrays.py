"""Variables, and the top-level functions that make, reshape, join and index tensors."""

from thinflow.core.indexed_slices import IndexedSlices, IndexedSlicesSpec
from thinflow.core.variable import (
    Variable,
    VariableAggregation,
    VariableSynchronization,
    variable_creator_scope,
)
from thinflow.ops.array_functions import (
    bitcast, broadcast_to, concat, constant, expand_dims, fill, identity, ones, ones_like, pad,
    range, rank, reshape, reverse, shape, shape_n, size, slice, split, squeeze, stack,
    stop_gradient, tile, transpose, unstack, zeros, zeros_like,
)
from thinflow.ops.gather_functions import (
    boolean_mask, gather, gather_nd, one_hot, scatter_nd, tensor_scatter_nd_add,
    tensor_scatter_nd_max, tensor_scatter_nd_min, tensor_scatter_nd_sub, tensor_scatter_nd_update,
    where,
)
from thinflow.ops.indexing import strided_slice

newaxis = None

__all__ = ['IndexedSlices', 'IndexedSlicesSpec', 'Variable', 'VariableAggregation', 'VariableSynchronization', 'bitcast', 'boolean_mask', 'broadcast_to', 'concat', 'constant', 'expand_dims', 'fill', 'gather', 'gather_nd', 'identity', 'newaxis', 'one_hot', 'ones', 'ones_like', 'pad', 'range', 'rank', 'reshape', 'reverse', 'scatter_nd', 'shape', 'shape_n', 'size', 'slice', 'split', 'squeeze', 'stack', 'stop_gradient', 'strided_slice', 'tensor_scatter_nd_add', 'tensor_scatter_nd_max', 'tensor_scatter_nd_min', 'tensor_scatter_nd_sub', 'tensor_scatter_nd_update', 'tile', 'transpose', 'unstack', 'variable_creator_scope', 'where', 'zeros', 'zeros_like']
