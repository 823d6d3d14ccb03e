"""Element-wise ops against TensorFlow's."""

from math import inf, nan

import numpy as np

import thinflow as tf
from op_table import bools, case, floats, ints, table_tests

EDGES = np.float32([-inf, -100, -1.5, -1, -0.5, -0.0, 0, 0.5, 1, 2.5, 100, inf, nan])
ANALYTIC = [
    "Neg",
    "Square",
    "Tanh",
    "Sigmoid",
    "Exp",
    "Expm1",
    "Sin",
    "Cos",
    "Atan",
    "Sinh",
    "Cosh",
    "Asinh",
]
ON_UNIT = ["Sqrt", "Rsqrt", "Reciprocal", "Inv", "Log", "Log1p", "Tan", "Asin", "Acos", "Atanh"]
STEPS = ["Abs", "Sign", "Floor", "Ceil", "Rint", "Round"]
BACKWARD = ["TanhGrad", "SigmoidGrad", "SqrtGrad", "RsqrtGrad", "ReciprocalGrad"]
ARITHMETIC = ["Add", "AddV2", "Sub", "Mul", "SquaredDifference", "RealDiv", "Div", "DivNoNan"]
GUARDED = ["DivNoNan", "MulNoNan", "Xdivy", "Xlogy", "Xlog1py"]
DIVISIONS = ["Div", "FloorDiv", "FloorMod", "TruncateDiv", "TruncateMod", "Mod"]
ORDERS = ["Less", "LessEqual", "Greater", "GreaterEqual", "Equal", "NotEqual"]
BITWISE = ["BitwiseAnd", "BitwiseOr", "BitwiseXor", "LeftShift", "RightShift"]
C64 = {"dtype": "complex64"}
UNIT = {"low": 0.1, "high": 0.9}

test_unary = table_tests(
    [
        *(case(op, x=floats(2, 3), gradient_order=2) for op in [*ANALYTIC, "Erf", "Erfc"]),
        *(case(op, x=floats(5, **UNIT), gradient_order=2) for op in [*ON_UNIT, "Lgamma"]),
        *(case(op, x=floats(3, **UNIT, **C64)) for op in ANALYTIC + ON_UNIT),
        *(case(op, x=EDGES, gradient_order=0) for op in ANALYTIC + ON_UNIT + STEPS),
        *(
            case(op, x=EDGES, gradient_order=0)
            for op in ["IsNan", "IsInf", "IsFinite", "Erf", "Erfc"]
        ),
        *(case(op, x=floats(4)) for op in STEPS),
        *(case(op, x=ints(5, low=-5)) for op in ["Neg", "Abs", "Sign", "Square", "Invert"]),
        *(case(op, x=floats(4, dtype="float16", **UNIT)) for op in ["Sigmoid", "Rsqrt", "Tanh"]),
        *(case(op, x=floats(4, dtype="bfloat16", **UNIT)) for op in ["Sigmoid", "Exp", "Erf"]),
        *(case(op, y=floats(4, **UNIT), dy=floats(4)) for op in BACKWARD),
        *(case(op, y=floats(4, **C64), dy=floats(4, **C64), gradient_order=0) for op in BACKWARD),
        case("Acosh", x=floats(4, low=1.1, high=5), gradient_order=2),
        case("Sign", x=np.complex64([0, 3 + 4j])),
        case("Exp", x=floats(0, 2)),
        case("Exp", x=floats(dtype="float64")),
        case("Exp", x=[1]),
        case("LogicalNot", x=bools(5)),
        case("PopulationCount", x=np.int16([-1, 0, 5])),
    ]
)

test_binary = table_tests(
    [
        *(case(op, x=floats(2, 1, 3), y=floats(4, 1), gradient_order=2) for op in ARITHMETIC),
        *(case(op, x=floats(2, 3), y=floats(3)) for op in ARITHMETIC + ["Maximum", "Minimum"]),
        *(case(op, x=floats(**C64), y=floats(3, **C64)) for op in ARITHMETIC),
        *(case(op, x=[0.0, 0, 1, 2], y=[0.0, inf, 0, 3], gradient_order=0) for op in GUARDED),
        *(case(op, x=floats(2, 3), y=floats(3, **UNIT)) for op in GUARDED),
        *(case(op, x=[[-7], [7], [0], [6]], y=[2, -2, 3]) for op in DIVISIONS),
        *(case(op, x=[[-7.5], [7.5], [6]], y=[2.0, -2, 3]) for op in DIVISIONS[:4]),
        *(case(op, x=[1], y=[0]) for op in DIVISIONS if "Truncate" not in op),
        *(case(op, x=EDGES[:, None], y=EDGES, gradient_order=0) for op in ORDERS + ["Pow"]),
        *(
            case(op, x=[nan, 1, 2], y=[1, nan, 2], gradient_order=0)
            for op in ("Maximum", "Minimum")
        ),
        *(case(op, x=ints(6, low=-99, high=99), y=[-1, 0, 1, 5, 31, 40]) for op in BITWISE),
        *(case(op, x=bools(3, 1), y=bools(4)) for op in ("LogicalAnd", "LogicalOr")),
        case("AddV2", x=floats(2), y=floats(3)),
        case("AddV2", x=floats(2), y=floats(2, dtype="float64")),
        case("AddV2", x=floats(0, 3), y=floats(1, 3)),
        case("Mul", x=np.uint8([200]), y=np.uint8([3])),
        case("Mul", x=floats(2, 2, dtype="bfloat16"), y=floats(dtype="bfloat16")),
        case("Add", x=["a", "b"], y="c"),
        case("Maximum", x=[1.0, 2], y=[1.0, 1]),
        case("FloorDiv", x=np.uint8([200, 7]), y=np.uint8([3])),
        case("FloorDiv", x=[-(2**31)], y=[-1]),
        case("Pow", x=floats(2, 3, **UNIT), y=floats(3), gradient_order=2),
        case("Pow", x=[-2.0, 0, 3], y=2.0),
        case("Pow", x=floats(3, **C64), y=floats(3, **C64)),
        case("Pow", x=[[-3], [0], [2]], y=[0, 1, 7]),
        case("Pow", x=[2], y=[-1]),
        case("Atan2", y=floats(2, 3), x=floats(3), gradient_order=2),
        case("NextAfter", x1=[1.0, 2], x2=[2.0, 1]),
        case("Equal", x=["a", "b"], y="a"),
        case("Equal", x=[1, 2], y=[1, 2, 3]),
        case("ApproximateEqual", x=[1.0, 1], y=[1.01, 2], tolerance=0.1),
        case("BroadcastGradientArgs", s0=[2, 1, 3], s1=[4, 1]),
        case("BroadcastGradientArgs", s0=[1, 3], s1=[1, 3]),
        case("BroadcastGradientArgs", s0=[2], s1=[3]),
    ]
)

test_several_inputs = table_tests(
    [
        case("AddN", inputs=[floats(2, 3), floats(2, 3), floats(2, 3)]),
        case("AddN", inputs=[floats(2, 3), floats(3)]),
        case("AddN", inputs=[ints(2)]),
        case("ClipByValue", t=floats(2, 5), clip_value_min=-1.0, clip_value_max=0.5),
        case("SelectV2", condition=bools(3, 1), t=floats(4), e=floats(2, 1, 1), gradient_order=2),
        case("SelectV2", condition=bools(3), t=["a", "b", "c"], e="z"),
        case("Select", condition=bools(3), t=floats(3, 2), e=floats(3, 2)),
        case("Select", condition=bools(3, 2), t=floats(3, 2), e=floats(3, 2)),
        case("Select", condition=True, t=ints(2), e=ints(2)),
        case("Select", condition=bools(2), t=floats(3, 2), e=floats(3, 2)),
    ]
)

TYPES = [
    "bool",
    "uint8",
    "int32",
    "int64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "complex64",
]
test_casts = table_tests(
    [
        *(case("Cast", x=np.float32([0, 0.7, 1.5, 100.9]), DstT=name) for name in TYPES),
        *(case("Cast", x=[0, -1, 300], DstT=name) for name in TYPES),
        case("Cast", x=bools(4), DstT="bfloat16"),
        case("Cast", x=floats(3, **C64), DstT="float64"),
        case("Cast", x=np.float32([1.999, nan]), DstT="bfloat16", Truncate=True, gradient_order=0),
        case("Cast", x=["1"], DstT="int32"),
        case("Complex", real=floats(2, 1), imag=floats(3)),
        case("Complex", real=[1.0], imag=[inf], gradient_order=0),
        *(case(op, input=floats(3, **C64), gradient_order=2) for op in ("Real", "Imag", "Conj")),
        case("Angle", input=floats(3, dtype="complex128"), Tout="float64"),
        case("ComplexAbs", x=np.complex64([0, 3 - 4j])),
    ]
)

BESSELS = ["BesselJ0", "BesselJ1", "BesselY0", "BesselY1"]
MODIFIED = [f"Bessel{kind}{scaled}" for kind in ("I0", "I1", "K0", "K1") for scaled in ("", "e")]
APPROXIMATED = [*MODIFIED, "Dawsn", "Expint"]
INTEGRALS = ["FresnelCos", "FresnelSin", "Spence"]
POSITIVE = {"low": 0.2, "high": 6, "dtype": "float64"}
TAILS = np.float64([0, 1e-300, 1e-12, 0.02, 0.3, 0.495, 0.5, 0.9, 1 - 1e-12, 1])
test_special_functions = table_tests(
    [
        *(case(op, x=floats(5, **POSITIVE)) for op in [*BESSELS, *INTEGRALS, "Digamma"]),
        *(case(op, x=floats(5, low=0.2, high=6)) for op in APPROXIMATED),
        *(case(op, x=floats(5, **POSITIVE), host_steps=1, gradient_order=0) for op in APPROXIMATED),
        case("BesselI1e", x=[-2.0, 0]),
        case("Digamma", x=[-2.5, -1, -0.3, 0, 1e-3, 1e6], gradient_order=0),
        case("Ndtri", x=TAILS, gradient_order=0),
        case("Erfinv", x=np.float64([-1, -0.999, -0.2, 0, 0.7, 1]), gradient_order=0),
        *(case(op, x=floats(4, **UNIT), gradient_order=2) for op in ("Ndtri", "Erfinv")),
        case("Igamma", a=floats(3, 1, **POSITIVE), x=floats(4, **POSITIVE)),
        case("Igammac", a=floats(4, low=0.1, high=30), x=floats(4, low=0.1, high=30)),
        case("RandomGammaGrad", alpha=floats(5, **POSITIVE), sample=floats(5, **POSITIVE)),
        case("Polygamma", a=[0.0, 1, 3], x=floats(3, low=0.5)),
        case("Zeta", x=floats(3, low=1.5, high=4), q=floats(3, low=0.5)),
        case("Betainc", a=floats(3, low=0.5), b=floats(3, low=0.5), x=floats(3, **UNIT)),
        case("SobolSample", dim=5, num_results=9, skip=3),
    ]
)


def test_large_complex_results_keep_their_own_memory():
    x = np.arange(1 << 18, dtype=np.float32)
    parts = [tf.math.imag(tf.math.conj(tf.complex(x, x * scale))) for scale in (1, 2, 3)]
    np.testing.assert_array_equal(parts, [-x, -2 * x, -3 * x])
