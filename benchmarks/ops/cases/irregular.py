"""Sorting, searching and segments, and sparse and ragged tensors."""

from inputs import (
    Size,
    as_sparse,
    floats,
    ids,
    long_ids,
    number,
    ragged_floats,
    ragged_ids,
    sorted_ids,
    sparse_matrix,
)

from cases.family import family

MANY, SEGMENTS = Size(32, 100_000), Size(4, 1000)

case = family("sorting")
SCORES = floats(Size(2, 64), Size(32, 10_000))
case("math.top_k", SCORES, k=10)
case("math.top_k, short rows", floats(Size(4, 20_000), 16), k=2, gradient=True)
case("sort", floats(MANY))
case("argsort", floats(Size(2, 256), Size(16, 256)))
case("NthElement", SCORES, lambda tf, x: tf.raw_ops.NthElement(input=x, n=x.shape[1] // 2))
case("unique", ids(Size(8, 20_000), MANY))
case("unique_with_counts", long_ids(SEGMENTS, MANY))
case(
    "ListDiff", ids(MANY, MANY), ids(MANY, SEGMENTS), lambda tf, x, y: tf.raw_ops.ListDiff(x=x, y=y)
)
case("searchsorted", floats(SEGMENTS).then(lambda tf, x: tf.sort(x)), floats(MANY))
EDGES = [edge / 8 for edge in range(-16, 17)]
case("Bucketize", floats(MANY), lambda tf, x: tf.raw_ops.Bucketize(input=x, boundaries=EDGES))
case("histogram_fixed_width", floats(MANY), value_range=[-4.0, 4.0], nbins=64)
case("math.bincount", ids(SEGMENTS, MANY))
case("math.bincount, in each row", ids(100, Size(4, 1000), 100), axis=-1, minlength=100)

case = family("segments")
ITEMS = Size(32, 20_000)
DATA, SORTED = floats(ITEMS, 32), sorted_ids(SEGMENTS, ITEMS)
for name in ("sum", "mean", "max"):
    case(f"math.segment_{name}", DATA, SORTED, gradient=name == "sum")
    case(
        f"math.unsorted_segment_{name}",
        DATA,
        ids(SEGMENTS, ITEMS),
        number(SEGMENTS),
        gradient=name == "max",
    )
case("math.unsorted_segment_sum, numbers", floats(MANY), ids(SEGMENTS, MANY), number(SEGMENTS))
for name in ("sum", "mean"):
    case(f"sparse.segment_{name}", DATA, ids(ITEMS, ITEMS), SORTED, gradient=name == "mean")

case = family("sparse")
SIDE, ROWS = Size(16, 2000), Size(4, 2048)
MATRIX = sparse_matrix(SIDE, SIDE, Size(32, 40_000))
NARROW, BAGS = as_sparse(ragged_floats(ROWS)), as_sparse(ragged_ids(ROWS, 1000))
case("sparse.sparse_dense_matmul", MATRIX, floats(SIDE, 64), gradient=True)
case(
    "nn.embedding_lookup_sparse",
    floats(1000, 32),
    BAGS,
    sp_weights=None,
    combiner="mean",
    gradient=True,
)
case("nn.safe_embedding_lookup_sparse", floats(1000, 32), BAGS)
case("sparse.to_dense", NARROW)
case("sparse.from_dense", floats(ROWS, 64).then(lambda tf, x: tf.nn.relu(x - 1)))
case("sparse.transpose", MATRIX)
case("sparse.reshape", MATRIX, shape=[4, -1])
case("sparse.add", MATRIX, MATRIX)
case("sparse.add, dense", NARROW, lambda tf, x: tf.sparse.add(x, tf.ones(x.dense_shape)))
case("sparse.maximum", MATRIX, MATRIX)
case("sparse.reduce_sum", MATRIX, axis=1)
case("sparse.reduce_max", MATRIX, axis=0)
case("sparse.softmax", MATRIX)
case("sparse.concat", MATRIX, MATRIX, lambda tf, *parts: tf.sparse.concat(1, list(parts)))
case("sparse.slice", MATRIX, start=[2, 2], size=[1000, 1000])
case("sparse.split", MATRIX, num_split=4, axis=1)
case("sparse.fill_empty_rows", NARROW, default_value=0.0)
case("sparse.bincount", BAGS, axis=-1)
case("sparse, times dense", MATRIX, floats(SIDE), lambda _, matrix, x: matrix * x)
case(
    "io.serialize_many_sparse",
    as_sparse(ragged_floats(Size(4, 256))),
    lambda tf, x: tf.io.deserialize_many_sparse(tf.io.serialize_many_sparse(x), x.dtype),
)
SETS = ids(100, Size(4, 512), 20)
case("sets.intersection", SETS, SETS)
case("sets.size", BAGS)
case("edit_distance", *[as_sparse(ragged_ids(Size(4, 512), 30))] * 2, normalize=False)

case = family("ragged")
RAGGED = ragged_floats(Size(4, 4096))
case("RaggedTensor.to_tensor", RAGGED, lambda _, rows: rows.to_tensor())
case("RaggedTensor.to_tensor, cut", RAGGED, lambda _, rows: rows.to_tensor(shape=[None, 16]))
case("RaggedTensor.to_sparse", RAGGED, lambda _, rows: rows.to_sparse())
case("RaggedTensor.from_tensor", floats(ROWS, 40), ids(40, ROWS))
case("RaggedTensor.from_value_rowids", floats(MANY), sorted_ids(SEGMENTS, MANY))
case("RaggedTensor.value_rowids", RAGGED, lambda _, rows: rows.value_rowids())
case("RaggedTensor, slicing rows", RAGGED, lambda _, rows: rows[:, 1:10])
case("RaggedTensor, times a column", RAGGED, floats(Size(4, 4096), 1), lambda _, a, b: a * b)
case("gather, ragged", RAGGED, ids(Size(4, 4096), ROWS))
case("reduce_mean, ragged", ragged_floats(ROWS), lambda tf, rows: tf.reduce_mean(rows, 1))
case("concat, ragged", RAGGED, RAGGED, lambda tf, *parts: tf.concat(parts, 1))
case("math.bincount, ragged", ragged_ids(ROWS, 100), axis=-1)
case("map_fn, ragged", ragged_floats(Size(4, 128)), lambda tf, rows: tf.map_fn(tf.tanh, rows))
case("ragged.range", ids(40, ROWS))
case("ragged.boolean_mask", RAGGED, lambda tf, rows: tf.ragged.boolean_mask(rows, rows > 0))
