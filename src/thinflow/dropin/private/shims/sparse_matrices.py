"""The product of two sparse matrices, as Keras computes it. A `SparseTensor` is the matrix."""

from typing import Any

from thinflow import api

tf: Any = api


def sparse_tensor_to_csr_sparse_matrix(
    indices: Any, values: Any, dense_shape: Any, name: str | None = None
) -> Any:
    return tf.sparse.reorder(tf.SparseTensor(indices, values, dense_shape))


def csr_sparse_matrix_to_sparse_tensor(
    sparse_matrix: Any, type: Any, name: str | None = None
) -> Any:
    return tf.cast(sparse_matrix, type, name)


def _oriented(matrix: Any, transpose: bool, adjoint: bool) -> Any:
    if not (transpose or adjoint):
        return matrix
    rank = len(matrix.shape)
    matrix = tf.sparse.transpose(matrix, [*range(rank - 2), rank - 1, rank - 2])
    return matrix.with_values(tf.math.conj(matrix.values)) if adjoint else matrix


def sparse_matrix_sparse_mat_mul(
    a: Any,
    b: Any,
    type: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    name: str | None = None,
) -> Any:
    """Pairs each entry of `a` with the row of `b` that it multiplies, and sums by position."""
    a, b = _oriented(a, transpose_a, adjoint_a), _oriented(b, transpose_b, adjoint_b)
    tf.debugging.assert_equal(a.dense_shape[-1], b.dense_shape[-2], "Inner dimensions differ.")
    depth, shape = a.dense_shape[-1], tf.concat([a.dense_shape[:-1], b.dense_shape[-1:]], 0)
    batch_a, batch_b = (tf.reduce_sum(each.indices[:, :-2], 1) for each in (a, b))
    wanted, rows = batch_a * depth + a.indices[:, -1], batch_b * depth + b.indices[:, -2]
    pairs = tf.ragged.range(*(tf.searchsorted(rows, wanted, side) for side in ("left", "right")))
    left, right = pairs.value_rowids(), pairs.flat_values
    indices = tf.concat(
        [tf.gather(a.indices[:, :-1], left), tf.gather(b.indices[:, -1:], right)], 1
    )
    positions = tf.reduce_sum(indices * tf.math.cumprod(shape, exclusive=True, reverse=True), 1)
    order = tf.argsort(positions, stable=True)
    unique, segments = tf.unique(tf.gather(positions, order))
    products = tf.gather(tf.gather(a.values, left) * tf.gather(b.values, right), order)
    values = tf.math.unsorted_segment_sum(products, segments, tf.size(unique))
    return tf.SparseTensor(
        tf.transpose(tf.unravel_index(unique, shape)), tf.cast(values, type), shape
    )
