"""`tf.experimental.numpy` against NumPy itself."""

import numpy as np
import pytest

import thinflow as tf

tnp = tf.experimental.numpy
DRAWS = np.random.default_rng(0)
X, Y = DRAWS.uniform(0.1, 0.9, (2, 3, 4))
CUBE = DRAWS.normal(size=(2, 3, 4)).astype(np.float32)
N = np.array([[4, -6, 0], [9, 3, -2]], np.int32)
ODD = np.array([np.nan, -np.inf, -0.0, 2.5, np.inf])

UNARY = """abs arccos arcsin arcsinh arctan arctanh cbrt ceil conj cos cosh deg2rad exp exp2 expm1
    fix floor log log10 log1p log2 negative positive rad2deg reciprocal sign sin sinc sinh sqrt
    square tan tanh angle real imag sum prod mean var std max min ptp cumsum cumprod argmax argmin
    sort argsort ravel transpose flip flipud fliplr rot90 diag diagonal trace tril triu diff
    zeros_like atleast_3d average all any"""
BINARY = """add subtract multiply divide floor_divide mod power maximum minimum arctan2 hypot
    heaviside logaddexp logaddexp2 less equal greater_equal isclose logical_xor inner outer
    vdot kron append"""
CALLS = [
    *((name, X) for name in UNARY.split()),
    *((name, X, Y) for name in BINARY.split()),
    *((name, ODD) for name in ("isnan", "isinf", "isneginf", "isposinf", "isfinite", "signbit")),
    *((name, ODD[[0, 3]]) for name in ("nansum", "nanprod", "nanmean")),
    *((name, N, 4) for name in ("gcd", "lcm", "bitwise_xor", "divide", "mod", "divmod")),
    *((name, [X, Y]) for name in ("stack", "hstack", "vstack", "dstack", "concatenate")),
    ("add", N, 0.5), ("add", CUBE, 2.0), ("add", CUBE, X), ("sum", N), ("mean", N, 0), ("sqrt", 4),
    ("array", [1, 2]), ("array", [1.5]), ("zeros", 3), ("ones", (2, 1), int), ("full", (2,), 7),
    ("eye", 2, 3, 1), ("tri", 3), ("arange", 5), ("arange", 1, 2, 0.25), ("arange", 3, 1),
    ("linspace", 0, 1, 4, False), ("logspace", 0, 2, 3), ("geomspace", 1, 8, 4), ("vander", X[0]),
    ("moveaxis", CUBE, 0, -1), ("swapaxes", CUBE, 0, 2), ("reshape", CUBE, (4, -1), "F"),
    ("split", X, [1, 3], 1), ("hsplit", X, 2), ("tile", N, (2, 1, 2)), ("repeat", N, 2),
    ("pad", N, 1, "reflect"), ("roll", N, 2), ("take", N, [-1, 7], None, None, "wrap"),
    ("take_along_axis", X, X.argsort(0), 0), ("compress", [0, 1], N, 0), ("diag", N[0], -1),
    ("diagonal", CUBE, -1, 2, 1), ("nonzero", N), ("where", N > 0, N, 0.5), ("clip", N, None, 3),
    ("select", [N > 3, N > 0], [N, -N], 7), ("around", X, 1), ("polyval", [1, 2, 3], X),
    ("dot", CUBE, X.T), ("matmul", X, Y[0]), ("cross", N, [1, 2, 4]), ("einsum", "ij,kj", X, Y),
    ("average", X, 0, [1, 2, 3]), ("var", X, 1, None, None, 1), ("array_equal", X, X[0]),
    ("meshgrid", N[0], N[:, 0]), ("broadcast_arrays", N, N[0]),
]  # fmt: skip


@pytest.mark.parametrize("traced", [False, True], ids=["eager", "traced"])
@pytest.mark.parametrize("call", CALLS, ids=lambda call: call[0])
def test_a_function_agrees_with_numpy(call, traced):
    name, *arguments = call

    def ours():
        return getattr(tnp, name)(*arguments)

    found = tf.nest.flatten(tf.function(ours)() if traced else ours())
    for one, expected in zip(found, tf.nest.flatten(getattr(np, name)(*arguments)), strict=True):
        np.testing.assert_allclose(one.numpy(), expected, rtol=1e-6, strict=True)


def test_gradients_pass_through():
    x = tf.constant(X)
    with tf.GradientTape() as tape:
        tape.watch(x)
        total = tnp.sum(tnp.square(x))
    np.testing.assert_allclose(tape.gradient(total, x), 2 * X)


def test_an_argument_that_cannot_be_honoured_is_refused():
    with pytest.raises(ValueError, match="`out`"):
        tnp.mean(X, out=Y)


def test_tensors_can_behave_as_arrays(run_script):
    run_script("""
        import numpy as np
        import tensorflow as tf

        tf.experimental.numpy.experimental_enable_numpy_behavior()
        a = np.arange(24, dtype=np.int32).reshape(2, 3, 4)
        for use in (
            lambda x: x + 0.5,
            lambda x: 2 * x.astype(np.float32) / x.max().astype(np.float64),
            lambda x: x.astype(np.float32).mean(),
            lambda x: x.T.reshape(4, -1).transpose(1, 0).clip(2, 9).ravel(),
            lambda x: x[x > 20],
            lambda x: x[:, [0, -1], [1, 2]],
            lambda x: x[[1, 0], :, [[1], [2]]],
            lambda x: x[1, ..., None, [0, 3]],
            lambda x: x[..., np.array([True, False, True, False])],
            lambda x: x[1, ::-1],
        ):
            np.testing.assert_array_equal(use(tf.constant(a)).numpy(), use(a), strict=True)
    """)
