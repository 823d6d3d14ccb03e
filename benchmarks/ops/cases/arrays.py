"""Ops that move elements, and variables and lists."""

from inputs import Size, bools, distinct_ids, floats, ids, number, pixels, variable

from cases.family import family

ROWS, COLUMNS = Size(8, 1024), Size(16, 512)
X = floats(ROWS, COLUMNS)
IMAGES = floats(Size(1, 8), Size(8, 56), Size(8, 56), Size(4, 32))
ENTRIES, PICKED = Size(32, 20_000), Size(8, 4096)
TABLE = floats(ENTRIES, 64)

# Where an engine may give a view and do nothing, an addition makes it move the elements.
case = family("layout")
case("transpose", X, lambda tf, x: tf.transpose(x) + 1)
case("transpose, channels first", IMAGES, lambda tf, x: tf.transpose(x, [0, 3, 1, 2]) + 1)
case("transpose, heads", IMAGES, lambda tf, x: tf.transpose(x, [0, 2, 1, 3]) + 1)
case("strided_slice", IMAGES, lambda tf, x: x[:, 1::2, ::2] + 1, gradient=True)
case("slice", X, lambda tf, x: tf.slice(x, [1, 2], [-1, x.shape[1] // 2]) + 1, gradient=True)
case("reverse", X, lambda tf, x: tf.reverse(x, [1]) + 1)
case("broadcast_to", floats(ROWS, 1), lambda tf, x: tf.broadcast_to(x, [x.shape[0], 512]) + 1)
case("split", X, lambda tf, x: [part + 1 for part in tf.split(x, 4, 1)], gradient=True)
case("unstack", floats(Size(8, 100_000), 4), lambda tf, x: [p + 1 for p in tf.unstack(x, axis=1)])
case("concat, rows", X, X, lambda tf, *parts: tf.concat(parts, 0))
case("concat, channels", IMAGES, IMAGES, lambda tf, *parts: tf.concat(parts, 3), gradient=True)
case("stack, last", *[floats(Size(8, 100_000))] * 3, lambda tf, *parts: tf.stack(parts, 1))
case("tile", floats(Size(4, 256), Size(8, 128)), multiples=[4, 4], gradient=True)
case("repeat", floats(PICKED, 16), ids(8, PICKED), axis=0)
case("roll", X, shift=[3, 5], axis=[0, 1])
BORDER = [[0, 0], [2, 2], [2, 2], [0, 0]]
case("pad", IMAGES, paddings=BORDER)
case("pad, reflecting", IMAGES, paddings=BORDER, mode="REFLECT", gradient=True)
case(
    "reverse_sequence", floats(Size(2, 64), 50, 128), ids(50, Size(2, 64)), seq_axis=1, batch_axis=0
)
case("nn.space_to_depth", IMAGES, block_size=2)
case("nn.depth_to_space", IMAGES, block_size=2)
case("space_to_batch", IMAGES, block_shape=[2, 2], paddings=[[0, 0], [0, 0]])
case(
    "batch_to_space",
    floats(Size(4, 32), 28, 28, Size(4, 32)),
    block_shape=[2, 2],
    crops=[[0, 0], [0, 0]],
)
case("transpose, bytes", pixels(ROWS, COLUMNS, 3), lambda tf, x: tf.transpose(x, [2, 0, 1]) + 1)
case(
    "meshgrid", floats(ROWS), floats(COLUMNS), lambda tf, *x: [each + 1 for each in tf.meshgrid(*x)]
)
case("bitcast", pixels(ROWS, COLUMNS, 4), lambda tf, x: tf.bitcast(x, tf.int32) + 1)
case("one_hot", ids(500, ROWS), depth=500)
case("range", number(Size(16, 500_000)), lambda tf, n: tf.range(n) + 1)
case("linspace", floats(), number(Size(16, 100_000)), lambda tf, x, n: tf.linspace(x, 9.0, n))
case("fill", floats(), number(Size(16, 500_000)), lambda tf, x, n: tf.fill([n], x) + 1)
case("sequence_mask", ids(512, ROWS), maxlen=512)
SQUARES = floats(Size(2, 32), Size(8, 128), Size(8, 128))
case("linalg.band_part", SQUARES, num_lower=-1, num_upper=0)
case("linalg.diag", floats(Size(2, 32), Size(8, 128)))
case("linalg.diag_part", SQUARES)
case("linalg.set_diag", SQUARES, floats(Size(2, 32), Size(8, 128)))

case = family("indexing")
case("gather, rows", TABLE, ids(ENTRIES, PICKED), gradient=True)
case("gather, numbers", floats(ENTRIES), ids(ENTRIES, Size(8, 200_000)))
case("gather, columns", X, ids(COLUMNS, Size(4, 128)), axis=1, gradient=True)
case("gather, in each row", X, ids(COLUMNS, ROWS, 32), batch_dims=1, gradient=True)
PAIRS = ids(Size(8, 512), Size(8, 50_000), 2)
case("gather_nd", X, PAIRS, gradient=True)
case("scatter_nd", PAIRS, floats(Size(8, 50_000)), shape=[512, 512])
case("tensor_scatter_nd_add", TABLE, ids(ENTRIES, PICKED, 1), floats(PICKED, 64))
case("tensor_scatter_nd_max", X, PAIRS, floats(Size(8, 50_000)))
PLACES = distinct_ids(ENTRIES, PICKED).then(lambda _, x: x[:, None])
case("tensor_scatter_nd_update", TABLE, PLACES, floats(PICKED, 64))
case("boolean_mask", floats(ENTRIES, 16), bools(ENTRIES))
case("where", bools(Size(8, 256), COLUMNS))
case("dynamic_partition", floats(ENTRIES, 16), ids(4, ENTRIES), num_partitions=4)
case(
    "dynamic_stitch",
    distinct_ids(ENTRIES, ENTRIES),
    floats(ENTRIES, 16),
    lambda tf, places, data: tf.dynamic_stitch(tf.split(places, 2), tf.split(data, 2)),
)
case("math.invert_permutation", distinct_ids(Size(8, 200_000), Size(8, 200_000)))
case("unravel_index", ids(6000, Size(8, 100_000)), dims=[10, 20, 30])


def _updating(update):
    """Changes a variable, and gives a constant, so that nothing holds on to the new value."""

    def compute(tf, *inputs):
        update(tf, *inputs)
        return tf.constant(0)

    return compute


def _apply_adam(tf, weights, mean, square, gradient):
    tf.raw_ops.ResourceApplyAdam(
        var=weights.handle,
        m=mean.handle,
        v=square.handle,
        beta1_power=0.5,
        beta2_power=0.5,
        lr=1e-3,
        beta1=0.9,
        beta2=0.99,
        epsilon=1e-7,
        grad=gradient,
    )


def _apply_sparse_adagrad(tf, weights, squares, rows, gradient):
    tf.raw_ops.ResourceSparseApplyAdagrad(
        var=weights.handle, accum=squares.handle, lr=0.1, grad=gradient, indices=rows
    )


case = family("state")
WEIGHTS, SOME = variable(TABLE), (ids(ENTRIES, PICKED), floats(PICKED, 64))
case("Variable.assign_add", variable(X), X, _updating(lambda _, v, x: v.assign_add(x)))
case("Variable.sparse_read", WEIGHTS, SOME[0], lambda tf, v, rows: tf.gather(v, rows))
case(
    "Variable.scatter_add",
    WEIGHTS,
    *SOME,
    _updating(lambda tf, v, rows, x: v.scatter_add(tf.IndexedSlices(x, rows))),
)
case(
    "Variable.scatter_nd_update",
    WEIGHTS,
    PLACES,
    SOME[1],
    _updating(lambda _, v, rows, x: v.scatter_nd_update(rows, x)),
)
case("Variable, assigning a row", WEIGHTS, floats(64), _updating(lambda _, v, x: v[3].assign(x)))
POSITIVE = X.then(lambda _, x: x * x)
case("ResourceApplyAdam", variable(X), variable(X), variable(POSITIVE), X, _updating(_apply_adam))
case(
    "ResourceSparseApplyAdagrad",
    WEIGHTS,
    variable(TABLE.then(lambda _, x: x * x + 1)),
    *SOME,
    _updating(_apply_sparse_adagrad),
)
STEPS = floats(Size(4, 100), 32, 64)
case("TensorArray", STEPS, lambda tf, x: tf.TensorArray(x.dtype, x.shape[0]).unstack(x).stack())
case(
    "TensorArray, in pieces",
    STEPS,
    lambda tf, x: tf.TensorArray(x.dtype, x.shape[0]).split(x, [1] * x.shape[0]).concat(),
)
case("scan", STEPS, lambda tf, x: tf.scan(lambda a, b: 0.5 * a + b, x), gradient=True)
case("map_fn", STEPS, lambda tf, x: tf.map_fn(tf.tanh, x))
case(
    "queue.FIFOQueue",
    number(Size(4, 1000)).held(lambda tf, n: tf.queue.FIFOQueue(n, [tf.float32], [[16]])),
    floats(Size(4, 1000), 16),
    lambda _, queue, x: (queue.enqueue_many([x]), queue.dequeue_many(x.shape[0]))[1],
)
