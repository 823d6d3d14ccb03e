"""Every gradient rule at its special points: zeros, ties and the ends of its domain.

Finite differences decide wherever the function has a slope, even if only from one side. At a kink
the gradient is TensorFlow's, or a subgradient if that is not finite. Elsewhere it is TensorFlow's,
unless that is NaN.
"""

import itertools

import numpy as np
import pytest

import op_table
import thinflow
from answers import answer
from outcomes import Raised
from thinflow.core.graph import OPS

POINTS = [0.0, 1.0, -1.0, 0.5, 2.0, -3.0, 6.0]
FILLS = {"zeros": [0.0], "ties": [1.0], "one_zero": [0.0, *[2.0, -1.0, 2.0] * 99], "mix": [0, 1, 1]}
# So many elements of each input are moved, one at a time.
MOVED = 12

# By design, these gradients are not the slope of what the op computes. TensorFlow alone decides.
SURROGATES = {
    *("StopGradient", "NextAfter", "QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4"),
    "SoftmaxCrossEntropyWithLogits",  # It takes each row of labels to add up to 1.
}
# At ties these have creases that moving one element at a time does not show.
SURROGATES |= {"ClipByValue", "NthElement", "IsotonicRegression"}
# These pass gradients only through some results, or straight through a rounding or a softmax.
SURROGATES |= {"BlockLSTM", "BlockLSTMV2", "CTCLoss", "QuantizeAndDequantizeV3"}
# Here the function itself jumps, so any finite gradient will do.
JUMPS = {("RGBToHSV", "ties"), ("angle", "zeros"), ("bags_mean", "zeros")}
# The first inputs of these have to be positive.
POSITIVE = {"Betainc": 2, "Igamma": 1, "Igammac": 1, "BesselK0": 1, "BesselY0": 1, "BesselY1": 1}


def weights_for(shape, index):
    return np.resize(np.sin(np.arange(1.0, 98) * (index + 1.7)) + 1.25, shape)


def real_results(tf, function, tensors):
    results = tf.nest.flatten(function(tf, *tensors))
    return [each for each in results if each.dtype.is_floating]


def gradients(tf, function, arrays, scale):
    tensors = [tf.constant(array) for array in arrays]
    with tf.GradientTape() as tape:
        tape.watch(tensors)
        results = real_results(tf, function, tensors)
    weights = [
        tf.cast(scale * weights_for(tuple(each.shape), index), each.dtype)
        for index, each in enumerate(results)
    ]
    found = tape.gradient(results, tensors, weights) if results else [None] * len(tensors)
    return [None if each is None else tf.convert_to_tensor(each).numpy() for each in found]


def one_sided_slopes(function, arrays, position, elementwise):
    """For each side and each element its slope: NaN outside the domain, and inf if it diverges."""
    array = arrays[position]

    def value(moved):
        given = [*arrays[:position], moved, *arrays[position + 1 :]]
        try:
            results = real_results(thinflow, function, map(thinflow.constant, given))
        except thinflow.errors.InvalidArgumentError:
            return np.nan
        terms = [y.numpy() * weights_for(tuple(y.shape), i) for i, y in enumerate(results)]
        return sum(terms if elementwise else map(np.sum, terms))

    def slope(step):
        if elementwise:
            return (value(array + step) - center) / step
        moves = np.eye(min(array.size, MOVED), array.size).reshape(-1, *array.shape) * step
        return np.array([(value(array + move) - center) / step for move in moves])

    center, sides = value(array), []
    for step in (-1e-6, 1e-6):
        near, far = slope(step), slope(30 * step)
        settled = np.isclose(near, far, 1e-3, 1e-2) | np.isnan(near)
        sides.append(np.ravel(np.where(settled, near, np.inf)))
    return sides


def is_right(ours, theirs, left=np.nan, right=np.nan):
    agrees = np.isclose(ours, theirs, 1e-4, 1e-5, equal_nan=True)
    if np.isfinite(left) and np.isfinite(right):
        between = min(left, right) - 2e-3 <= ours <= max(left, right) + 2e-3
        if np.isclose(left, right, 1e-3, 2e-3):
            return np.isclose(ours, left, 1e-3, 2e-3)
        return agrees if np.isfinite(theirs) else between
    if np.isfinite(slope := right if np.isnan(left) else left if np.isnan(right) else np.nan):
        return np.isclose(ours, slope, 1e-3, 2e-3)
    return agrees or np.isnan(theirs)


def check(function, arrays, elementwise=False, differences=True):
    # An upstream of zero, as an unused result has, meets infinite slopes.
    for scale in (1, 0):
        expected = answer(lambda tf, scale=scale: gradients(tf, function, arrays, scale))
        try:
            found = gradients(thinflow, function, arrays, scale)
        except (thinflow.errors.InvalidArgumentError, LookupError):
            assert isinstance(expected, Raised)
            return
        if isinstance(expected, Raised):
            expected = [np.full(array.shape, np.nan) for array in arrays]
        faults = []
        for position, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
            if ours is None or theirs is None:
                assert ours is None and (theirs is None or np.isnan(theirs).all())
                continue
            sides = [], []
            if differences and scale and ours.dtype == np.float64:
                with np.errstate(all="ignore"):
                    sides = one_sided_slopes(function, arrays, position, elementwise)
            columns = itertools.zip_longest(ours.flat, theirs.flat, *sides, fillvalue=np.nan)
            for index, values in enumerate(columns):
                unmoved = differences and scale and index >= len(sides[0]) > 0
                if not (unmoved or is_right(*values)):
                    at = [float(each.flat[index]) for each in arrays] if elementwise else index
                    faults.append(f"input {position} at {at}: {np.round(values, 4).tolist()}")
        assert not faults, f"Ours, TensorFlow's and the slopes, times {scale}: {faults[:5]}"


def check_at(fill, name, function, arrays):
    if (name, fill) in JUMPS:
        assert all(np.isfinite(each).all() for each in gradients(thinflow, function, arrays, 1))
    else:
        check(function, arrays, differences=name not in SURROGATES)


def first_rows():
    """For each op of the tables that has a gradient, its first row of real numbers."""
    rows = {}
    for row, mode in op_table.all_rows():
        kinds = {dtype for _, dtype in row.call[2]}
        sizes = [array.size for array, dtype in row.call[2] if dtype.startswith("float")]
        plain = kinds.isdisjoint({"float16", "bfloat16", "complex64", "complex128"}) and all(sizes)
        if mode == "gradient" and plain and OPS[row.op].gradient and not OPS[row.op].stateful:
            rows.setdefault(row.op, row)
    return list(rows.values())


def as_function(row):
    """The row as a function of its floats, and those, as float64 where the op takes that."""
    name, layout, inputs, attrs = row.call
    op = OPS[name]
    wide = (
        all(
            each.dtype is not thinflow.float32
            and thinflow.float64
            in (getattr(op.attributes.get(each.type_attr), "allowed", None) or [thinflow.float64])
            for each in op.inputs
            if each.dtype is not None or each.type_attr == "T"
        )
        and "float32" not in attrs.values()
    )
    keywords = {key: op_table.parameter_name(name, key) for key in (*layout, *attrs)}

    def function(tf, *floats):
        remaining = iter(floats)
        tensors = [next(remaining) if d[:5] == "float" else tf.constant(a, d) for a, d in inputs]

        def call(**given):
            return getattr(tf.raw_ops, name)(**{keywords[key]: each for key, each in given.items()})

        return op_table._apply(call, (name, layout, inputs, attrs), tensors)

    floats = [array for array, dtype in inputs if dtype.startswith("float")]
    return function, [array.astype("float64") if wide else array for array in floats]


ROWS = first_rows()


@pytest.mark.parametrize("row", [r for r in ROWS if OPS[r.op].elementwise], ids=lambda r: r.op)
def test_elementwise_ops(row):
    function, floats = as_function(row)
    if len(floats) < len(row.call[2]):  # Its other inputs fix the shape.
        grid = [np.resize(np.roll(POINTS, i), each.shape) for i, each in enumerate(floats)]
    else:
        grid = np.array(list(itertools.product(POINTS, repeat=len(floats)))).T
        grid = grid[:, (grid[: POSITIVE.get(row.op, 0)] > 0).all(0)]
    arrays = [np.array(points, like.dtype) for points, like in zip(grid, floats, strict=True)]
    check(function, arrays, len(floats) == len(row.call[2]), row.op not in SURROGATES)


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize("row", [r for r in ROWS if not OPS[r.op].elementwise], ids=lambda r: r.op)
def test_other_ops(row, fill):
    function, floats = as_function(row)
    arrays = [np.resize(np.array(FILLS[fill], like.dtype), like.shape) for like in floats]
    check_at(fill, row.op, function, arrays)


def ragged(tf, x):
    return tf.RaggedTensor.from_row_lengths(tf.reshape(x, [-1]), [2, 4])


def as_complex(tf, x):
    return tf.complex(x[0], x[1])


def bags(tf, x, combiner):
    ids = tf.SparseTensor([[0, 0], [0, 1], [1, 0]], [0, 1, 1], [2, 2])
    return tf.nn.embedding_lookup_sparse(x, ids, ids.with_values(x[0]), combiner, max_norm=1.5)


FUNCTIONS = {
    "norm": lambda tf, x: tf.norm(x),
    "norm_1": lambda tf, x: tf.norm(x, 1, 1),
    "norm_3": lambda tf, x: tf.norm(x, 3, 1),
    "norm_1.5": lambda tf, x: tf.norm(x, 1.5, 0),
    "norm_inf": lambda tf, x: tf.norm(x, np.inf, 1),
    "norm_frobenius": lambda tf, x: tf.norm(x, "fro", (0, 1)),
    "norm_spectral": lambda tf, x: tf.norm(x, 2, (0, 1)),
    "norm_complex": lambda tf, x: tf.math.real(tf.norm(as_complex(tf, x))),
    "euclidean_norm": lambda tf, x: tf.math.reduce_euclidean_norm(x, 0),
    "global_norm": lambda tf, x: tf.linalg.global_norm([x[0], x[1]]),
    "clip_by_norm": lambda tf, x: tf.clip_by_norm(x, 1.5, [1]),
    "clip_by_global_norm": lambda tf, x: tf.clip_by_global_norm([x[0], x[1]], 1.5),
    "std": lambda tf, x: tf.math.reduce_std(x, 1),
    "std_complex": lambda tf, x: tf.math.reduce_std(as_complex(tf, x)),
    "std_ragged": lambda tf, x: tf.math.reduce_std(ragged(tf, x), 1),
    "variance": lambda tf, x: tf.math.reduce_variance(x, 0),
    "moments": lambda tf, x: tf.nn.moments(x, [1]),
    "l2_normalize": lambda tf, x: tf.math.l2_normalize(x, 1, 0.25),
    "standardization": lambda tf, x: tf.image.per_image_standardization(x[..., None]),
    "total_variation": lambda tf, x: tf.image.total_variation(x[..., None]),
    "modulus": lambda tf, x: tf.abs(as_complex(tf, x)),
    "spectrum": lambda tf, x: tf.abs(tf.signal.rfft(x, [4])),
    "angle": lambda tf, x: tf.math.angle(as_complex(tf, x)),
    "logsumexp": lambda tf, x: tf.reduce_logsumexp(x, 1),
    "log_sigmoid": lambda tf, x: tf.math.log_sigmoid(x),
    "sigmoid_entropy": lambda tf, x: tf.nn.sigmoid_cross_entropy_with_logits(x[0], x[1]),
    "weighted_entropy": lambda tf, x: tf.nn.weighted_cross_entropy_with_logits(x[0], x[1], 3.0),
    "softmax_entropy": lambda tf, x: tf.nn.softmax_cross_entropy_with_logits(tf.nn.softmax(x), x),
    "poisson": lambda tf, x: tf.nn.log_poisson_loss(x[0], x[1], compute_full_loss=True),
    "gelu": lambda tf, x: (tf.nn.gelu(x), tf.nn.gelu(x, True), tf.nn.silu(x)),
    "powers": lambda tf, x: (x**0, x**1, x**2, x**3),
    "bags_mean": lambda tf, x: bags(tf, x, "mean"),
    "bags_sqrtn": lambda tf, x: bags(tf, x, "sqrtn"),
    "numpy_std": lambda tf, x: tf.experimental.numpy.std(x, 1),
    "numpy_hypot": lambda tf, x: tf.experimental.numpy.hypot(x[0], x[1]),
    "numpy_sinc": lambda tf, x: tf.experimental.numpy.sinc(x),
    "numpy_logaddexp": lambda tf, x: tf.experimental.numpy.logaddexp(x[0], x[1]),
    "sort": lambda tf, x: tf.sort(x),
    "determinant": lambda tf, x: tf.linalg.det(x[:, :2]),
    "exponential": lambda tf, x: tf.linalg.expm(x[:, :2]),
}


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(name, fill):
    check_at(fill, name, FUNCTIONS[name], [np.resize(np.float64(FILLS[fill]), (2, 3))])


@pytest.mark.parametrize(
    "name", [n for n in FUNCTIONS if "norm" in n or "std" in n or "hypot" in n]
)
@pytest.mark.parametrize("compiled", [False, True])
def test_what_vanishes_has_a_subgradient_of_zero(name, compiled):
    def gradient(x):
        with thinflow.GradientTape() as tape:
            tape.watch(x)
            result = thinflow.nest.flatten(FUNCTIONS[name](thinflow, x))[-1]
        return tape.gradient(result, x)

    found = (thinflow.function(gradient) if compiled else gradient)(thinflow.zeros([2, 3]))
    scales_its_input = name in ("clip_by_norm", "l2_normalize")
    assert np.isfinite(found).all() and (scales_its_input or not found.numpy().any())
