"""Elementwise functions, reductions, products, factorisations, transforms and random numbers."""

from inputs import (
    Size,
    bools,
    complexes,
    definite_matrices,
    floats,
    fractions,
    ids,
    long_ids,
    number,
    pixels,
)

from cases.family import RANDOM, family

ROWS, COLUMNS = Size(8, 1024), Size(16, 512)
X, UNIT = floats(ROWS, COLUMNS), fractions(ROWS, COLUMNS)
WHOLE = ids(1000, ROWS, COLUMNS).then(lambda _, x: x + 1)
MEDIUM = floats(Size(8, 256), COLUMNS)
FEW = fractions(Size(8, 128), Size(16, 256))

case = family("elementwise")
for name in (
    *("abs", "exp", "erf", "erfc", "expm1", "floor", "round"),
    *("sigmoid", "sign", "sin", "sinh", "tan", "tanh", "atan", "asinh"),
):
    case(f"math.{name}", X)
for name in ["log", "log1p", "sqrt", "rsqrt", "reciprocal", "asin", "acos", "atanh", "lgamma"]:
    case(f"math.{name}", UNIT)
for name in (
    *("add", "multiply", "divide", "maximum", "pow"),
    *("atan2", "floormod", "divide_no_nan", "xlogy", "less"),
):
    case(f"math.{name}", UNIT, UNIT)
for name in ["exp", "tanh", "sigmoid", "erf"]:
    case(f"math.{name}, below the size that compiles eagerly", MEDIUM)
case("math.exp, float64", X.cast("float64"))
for name in ("sin", "erf", "log"):
    case(f"math.{name}, float64", UNIT.cast("float64"))
case("math.pow, by a scalar", UNIT, y=1.7)
case("math.pow, integers", WHOLE, y=2)
case(
    "complex, and its parts",
    X,
    X,
    lambda tf, a, b: tf.math.real(tf.math.conj(tf.complex(a, b))) + 1,
)
case("math.tanh, bfloat16", X.cast("bfloat16"), tolerance=1e-2)
case("math.multiply, float16", X.cast("float16"), X.cast("float16"))
case("math.multiply, complex", complexes(ROWS, COLUMNS), complexes(ROWS, COLUMNS))
case("math.abs, complex", complexes(ROWS, COLUMNS))
case("math.exp, complex", complexes(Size(8, 256), COLUMNS))
case("math.angle", complexes(Size(8, 256), COLUMNS))
case("math.add, a row", X, floats(COLUMNS), gradient=True)
case("math.multiply, three channels", floats(Size(16, 200_000), 3), floats(3))
case("math.floordiv, integers", WHOLE, WHOLE)
case("math.floormod, integers", WHOLE, WHOLE)
case("math.is_finite", X)
case("math.nextafter", X, X)
case("math.logical_and", bools(ROWS, COLUMNS), bools(ROWS, COLUMNS))
case("bitwise.bitwise_xor", WHOLE, WHOLE)
case("bitwise.left_shift", WHOLE, ids(8, ROWS, COLUMNS))
case("raw_ops.PopulationCount", WHOLE, lambda tf, x: tf.raw_ops.PopulationCount(x=x))
case("add_n", X, X, X, X, lambda tf, *terms: tf.add_n(terms))
case("clip_by_value", X, clip_value_min=-1, clip_value_max=1, gradient=True)
case("where, of three", bools(ROWS, COLUMNS), X, X, gradient=True)
case("cast, bytes to floats", pixels(ROWS, COLUMNS, 3), dtype="float32")
case("cast, floats to integers", X, dtype="int32")
case("cast, to float16", X, dtype="float16")
case("cast, to bfloat16", X, dtype="bfloat16")
case("debugging.check_numerics", X, message="")
case("quantization.fake_quant_with_min_max_args", X, gradient=True, tolerance=2e-2)
case("quantization.quantize_and_dequantize_v2", X, input_min=-3, input_max=3, tolerance=2e-2)

case = family("special")
for name in ["digamma", "erfinv", "ndtri", "bessel_i0", "bessel_i1e"]:
    case(f"math.{name}", FEW)
for name in ["bessel_j0", "bessel_k1", "bessel_y0", "dawsn", "expint", "fresnel_cos", "spence"]:
    case(f"math.special.{name}", FEW)
case("math.igamma", FEW, FEW, gradient=True)
case("math.betainc", FEW, FEW, FEW)
case("math.zeta", FEW.then(lambda _, x: x + 2), FEW)
case("math.polygamma", FEW, lambda tf, x: tf.math.polygamma(2.0, x))
case("math.sobol_sample", number(8), number(Size(16, 20_000)))

case = family("reductions")
for name in ["reduce_sum", "reduce_max", "argmax", "cumsum"]:
    case(f"math.{name}, along rows", X, axis=1)
    case(f"math.{name}, down columns", X, axis=0)
case("reduce_sum, all", X)
case("reduce_sum, short rows", floats(Size(16, 200_000), 3), axis=1)
case("reduce_sum, integers", WHOLE, axis=1)
case("reduce_mean, over an image", floats(Size(2, 16), 28, 28, Size(4, 64)), axis=[1, 2])
case("reduce_min", X, axis=1, gradient=True)
case("reduce_prod", X.then(lambda _, x: 1 + x / 100), axis=1, gradient=True)
case("argmin, short rows", floats(Size(16, 50_000), 10), axis=1)
case("reduce_max, bytes", pixels(ROWS, COLUMNS, 3), axis=[0, 1])
case("reduce_sum, complex", complexes(ROWS, COLUMNS), axis=1)
case("math.cumsum, one long row", floats(Size(16, 500_000)))
case("reduce_any", bools(ROWS, COLUMNS), axis=0)
case("reduce_logsumexp", X, axis=1, gradient=True)
case("math.reduce_std", X, axis=1)
case("math.reduce_euclidean_norm", X, axis=1)
case("math.count_nonzero", bools(ROWS, COLUMNS), axis=1)
case("math.cumprod", X.then(lambda _, x: 1 + x / 100), axis=1, gradient=True)
case("math.cumulative_logsumexp", MEDIUM, axis=1)
case("nn.l2_loss", X)

case = family("products")
N = Size(16, 512)
case("matmul", floats(N, N), floats(N, N), gradient=True)
case("matmul, transposed", floats(N, N), floats(N, N), transpose_a=True, transpose_b=True)
case("matmul, one row", floats(1, Size(16, 2048)), floats(Size(16, 2048), Size(16, 1024)))
case("matmul, a batch", floats(Size(2, 64), 64, 32), floats(Size(2, 64), 32, 64))
case("matmul, tiny matrices", floats(Size(4, 20_000), 4, 4), floats(Size(4, 20_000), 4, 4))
N = Size(16, 256)
for dtype in ("float64", "bfloat16", "float16"):
    case(f"matmul, {dtype}", *[floats(N, N).cast(dtype)] * 2, tolerance=2e-2)
case("matmul, integers", ids(9, N, N), ids(9, N, N))
case("matmul, complex", complexes(N, N), complexes(N, N))
case("linalg.matvec", X, floats(COLUMNS))
HEADS = floats(Size(1, 8), Size(8, 128), 8, 32)
case("einsum", HEADS, HEADS, lambda tf, q, k: tf.einsum("bqhd,bkhd->bhqk", q, k), gradient=True)
case("linalg.cross", floats(Size(8, 100_000), 3), floats(Size(8, 100_000), 3))

case = family("factorisations")
for remark, count, size in [("", 1, Size(8, 256)), (", a batch", Size(2, 1000), 6)]:
    A, B = definite_matrices(count, size), floats(count, size, 4)
    for name in ["inv", "slogdet", "eigvalsh"]:
        case(f"linalg.{name}{remark}", A)
    case(f"linalg.cholesky{remark}", A, gradient=True)
    case(f"linalg.solve{remark}", A, B)
    case(f"linalg.triangular_solve{remark}", A, B)
    case(f"linalg.lstsq{remark}", A, B)
    case(f"linalg.lu{remark}", A)
    case(f"linalg.qr{remark}", A, lambda tf, a: [tf.abs(part) for part in tf.linalg.qr(a)])
    case(f"linalg.svd{remark}", A, lambda tf, a: tf.linalg.svd(a)[0])
A = definite_matrices(1, Size(4, 64))
case("linalg.det", definite_matrices(Size(2, 10_000), 3))
case("linalg.eigvals", A, lambda tf, a: tf.reduce_sum(tf.linalg.eigvals(a)))
case("linalg.expm", A)
case("linalg.sqrtm", A)
BANDS = fractions(Size(2, 64), 3, N).then(lambda _, x: x + [[0.0], [3.0], [0.0]])
case("linalg.banded_triangular_solve", BANDS.then(lambda _, x: x[:, 1:]), floats(Size(2, 64), N, 1))
case("linalg.tridiagonal_solve", BANDS, floats(Size(2, 64), N, 1))
case("linalg.tridiagonal_matmul", BANDS, floats(Size(2, 64), N, 8))

case = family("signals")
FRAMES = Size(2, 512)
case("signal.fft", complexes(FRAMES, Size(16, 512)))
case("signal.fft2d", complexes(Size(1, 4), N, N))
case("signal.rfft", floats(FRAMES, Size(16, 512)))
case("signal.irfft", complexes(FRAMES, Size(9, 257)))
case("signal.rfft2d", floats(Size(1, 4), N, N))
case("signal.fft3d", complexes(*[Size(4, 48)] * 3))
case("signal.fft, one long row", complexes(Size(16, 100_000)))
case("signal.dct", floats(FRAMES, Size(16, 128)))
SOUND = floats(Size(1, 8), Size(800, 16_000))
case("signal.stft", SOUND, frame_length=400, frame_step=160)
case("signal.frame", SOUND, frame_length=400, frame_step=160)
case("signal.overlap_and_add", floats(Size(1, 8), Size(4, 100), 400), frame_step=160)

case = family("random")
COUNT = number(Size(64, 200_000))
for name in ["uniform", "normal", "truncated_normal"]:
    case(
        f"random.{name}", COUNT, lambda tf, n, f=name: getattr(tf.random, f)([n]), tolerance=RANDOM
    )
case(
    "random.uniform, integers",
    COUNT,
    lambda tf, n: tf.random.uniform([n], 0, 1000, "int32"),
    tolerance=RANDOM,
)
SEED = ids(100, 2)
case("random.stateless_normal", COUNT, SEED, lambda tf, n, s: tf.random.stateless_normal([n], s))
case(
    "random.Generator.normal",
    SEED.held(lambda tf, _: tf.random.Generator.from_seed(1)),
    COUNT,
    lambda tf, generator, n: generator.normal([n]),
    tolerance=RANDOM,
)
case("random.gamma", FEW, lambda tf, alpha: tf.random.gamma([], 4 * alpha), tolerance=RANDOM)
case("random.poisson", FEW, lambda tf, rate: tf.random.poisson([], 20 * rate), tolerance=RANDOM)
case(
    "random.stateless_binomial",
    FEW,
    SEED,
    lambda tf, p, seed: tf.random.stateless_binomial(p.shape, seed, 40.0, p),
    tolerance=RANDOM,
)
case("random.categorical", floats(Size(2, 32), Size(16, 10_000)), num_samples=1, tolerance=RANDOM)
case(
    "random.stateless_parameterized_truncated_normal",
    FEW,
    SEED,
    lambda tf, x, seed: tf.random.stateless_parameterized_truncated_normal(x.shape, seed, x),
    tolerance=RANDOM,
)
case(
    "random.experimental.index_shuffle",
    long_ids(1000, Size(8, 20_000)),
    seed=[1, 2],
    max_index=999,
    tolerance=RANDOM,
)
case("random.shuffle", floats(Size(16, 100_000)), tolerance=RANDOM)
case("random.shuffle, rows", X, tolerance=RANDOM)
case(
    "random.log_uniform_candidate_sampler",
    ids(50_000, Size(8, 1024), 1).cast("int64"),
    number(1),
    number(Size(4, 512)),
    unique=True,
    range_max=50_000,
    tolerance=RANDOM,
)
