"""Activations, softmax, convolution, pooling, normalization and ranking, against TensorFlow."""

import numpy as np
from numpy import inf, nan

from op_table import case, floats, ints, table_tests
from oracle import assert_same_outcome

EDGES = [-inf, -100.0, -6.0, -0.0, 0.0, 6.0, 100.0, inf]
ONE, TWO = [1, 1, 1, 1], [1, 2, 2, 1]
SAME, VALID = {"padding": "SAME"}, {"padding": "VALID"}
EXPLICIT = {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 2, 0, 1, 0, 0]}
NAMES = ["Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Softplus"]

test_activations = table_tests(
    [
        *(case(name, features=floats(2, 5, high=8), gradient_order=2) for name in NAMES),
        *(case(name, features=EDGES) for name in NAMES),
        *(case(name, features=floats(4, dtype="float16")) for name in ["Relu", "Selu", "Softsign"]),
        case("Softsign", features=floats(2, 5, dtype="float64")),
        case("Relu", features=ints(5, low=-5, dtype="int8")),
        case("Relu", features=[nan], gradient_order=0),
        case("LeakyRelu", features=floats(5), alpha=1.5),
        case("ReluGrad", gradients=floats(2, 3), features=floats(3), gradient_order=0),
        case("BiasAdd", value=floats(2, 3, 4), bias=floats(4), gradient_order=2),
        case("BiasAdd", value=floats(2, 3, 4), bias=floats(3), data_format="NCHW"),
        case("BiasAdd", value=ints(0, 3), bias=ints(3)),
        case("BiasAdd", value=floats(2, 3), bias=floats(1)),
        case("BiasAddV1", value=floats(2, 3), bias=floats(3)),
        case("BiasAddGrad", out_backprop=floats(2, 3, 2, 2), data_format="NCHW"),
    ]
)

XENT, SPARSE_XENT = "SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits"
test_softmax = table_tests(
    [
        case("Softmax", logits=floats(2, 3, 7), gradient_order=2),
        case("Softmax", logits=[[1000.0, 0.0, -inf]]),
        case("Softmax", logits=floats(3, 0)),
        case("Softmax", logits=floats(2, 5, dtype="bfloat16"), gradient_order=0),
        case("Softmax", logits=1.0),
        case("LogSoftmax", logits=floats(3, 5, dtype="float64"), gradient_order=2),
        case(XENT, features=floats(3, 4), labels=floats(3, 4, low=0)),
        case(XENT, features=floats(3, 4), labels=floats(1, 4, low=0), gradient_order=0),
        case(SPARSE_XENT, features=floats(3, 10), labels=ints(3), gradient_order=2),
        case(SPARSE_XENT, features=[[0.0, -inf, 2.0]], labels=[2]),
        case(SPARSE_XENT, features=floats(2, 3), labels=[1, 3]),
        case(SPARSE_XENT, features=floats(2, 3), labels=[1]),
        case("L2Loss", t=floats(2, 3), gradient_order=2),
    ]
)


def conv(input, filter, strides=ONE, op="Conv2D", **rest):
    return case(op, input=input, filter=filter, strides=strides, **rest)


DEPTHWISE = "DepthwiseConv2dNative"
test_convolution = table_tests(
    [
        conv(floats(2, 5, 6, 3), floats(3, 3, 3, 4), **SAME, gradient_order=2),
        conv(floats(1, 7, 6, 2), floats(3, 2, 2, 3), TWO, **SAME),
        conv(floats(1, 8, 9, 2), floats(2, 3, 2, 3), [1, 3, 2, 1], **VALID),
        conv(floats(2, 6, 5, 2), floats(1, 1, 2, 3), TWO, **SAME),
        conv(floats(1, 5, 5, 2), floats(3, 2, 2, 2), TWO, **EXPLICIT),
        conv(
            floats(1, 7, 7, 2), floats(3, 2, 2, 2), dilations=[1, 2, 3, 1], **SAME, gradient_order=0
        ),
        conv(floats(1, 4, 4, 4), floats(2, 2, 2, 6), **VALID, gradient_order=0),
        conv(floats(0, 4, 4, 2), floats(2, 2, 2, 3), **VALID),
        conv(ints(1, 4, 4, 2), ints(2, 2, 2, 3), **VALID),
        conv(floats(1, 4, 4, 3), floats(2, 2, 2, 3), **VALID),
        conv(floats(1, 2, 2, 1), floats(5, 5, 1, 1), **VALID),
        conv(floats(2, 5, 6, 3), floats(3, 3, 3, 1), op=DEPTHWISE, **SAME, gradient_order=2),
        conv(floats(1, 6, 7, 2), floats(3, 2, 2, 3), TWO, op=DEPTHWISE, **EXPLICIT),
        conv(floats(1, 6, 6, 1), floats(3, 3, 1, 2), TWO, op=DEPTHWISE, **VALID),
        conv(floats(1, 4, 5, 4, 2), floats(2, 3, 2, 2, 3), [1, 2, 1, 2, 1], op="Conv3D", **SAME),
        case(
            "Conv2DBackpropInput",
            input_sizes=[6, 5],
            filter=floats(3, 3, 2, 4),
            out_backprop=floats(2, 3, 3, 4),
            strides=TWO,
            **SAME,
        ),
        case(
            "Conv2DBackpropInput",
            input_sizes=[2, 9, 5, 2],
            filter=floats(3, 3, 2, 4),
            out_backprop=floats(2, 3, 3, 4),
            strides=TWO,
            **SAME,
        ),
        case(
            "Conv2DBackpropFilter",
            input=floats(2, 5, 5, 2),
            filter_sizes=[2, 2, 2, 3],
            out_backprop=floats(2, 4, 4, 3),
            strides=ONE,
            **VALID,
        ),
    ]
)

THREE, SOLID = [1, 3, 3, 1], {"ksize": [1, 2, 3, 2, 1], "strides": [1, 2, 1, 2, 1]}
TIES = np.ones((1, 4, 4, 1), "float32")
test_pooling = table_tests(
    [
        case(
            "MaxPool", input=floats(2, 5, 6, 3), ksize=TWO, strides=TWO, **VALID, gradient_order=2
        ),
        case("MaxPool", input=floats(1, 7, 6, 2), ksize=THREE, strides=TWO, **SAME),
        case("MaxPool", input=floats(1, 5, 5, 2), ksize=THREE, strides=ONE, **EXPLICIT),
        case("MaxPool", input=TIES, ksize=THREE, strides=ONE, **SAME),
        case("MaxPool", input=ints(1, 4, 4, 2, low=-9), ksize=THREE, strides=TWO, **SAME),
        case("MaxPoolV2", input=floats(1, 5, 4, 2), ksize=TWO, strides=ONE, **SAME),
        case("MaxPool3D", input=floats(1, 4, 5, 3, 2), **SOLID, **SAME),
        case(
            "AvgPool", value=floats(2, 5, 6, 3), ksize=THREE, strides=TWO, **SAME, gradient_order=2
        ),
        case("AvgPool", value=floats(1, 5, 7, 2), ksize=TWO, strides=THREE, **VALID),
        case("AvgPool3D", input=floats(1, 4, 5, 3, 2), **SOLID, **SAME),
        case("MaxPoolWithArgmax", input=floats(2, 5, 4, 2), ksize=THREE, strides=TWO, **SAME),
        case(
            "MaxPoolWithArgmax",
            input=floats(2, 4, 4, 2),
            ksize=TWO,
            strides=TWO,
            include_batch_in_index=True,
            **VALID,
        ),
        *(
            case(
                f"Fractional{kind}Pool",
                value=floats(2, 10, 7, 2),
                pooling_ratio=[1, 1.44, 1.73, 1],
                pseudo_random=flag,
                overlapping=flag,
                deterministic=True,
                seed=3,
                seed2=4,
            )
            for kind in ("Max", "Avg")
            for flag in (False, True)
        ),
        conv(floats(2, 5, 6, 2), floats(2, 3, 2), TWO, op="Dilation2D", rates=ONE, **SAME),
        conv(floats(1, 6, 6, 2), floats(2, 2, 2), op="Dilation2D", rates=TWO, **VALID),
        case(
            "ExtractImagePatches",
            images=floats(2, 6, 5, 2),
            ksizes=TWO,
            strides=TWO,
            rates=TWO,
            **SAME,
        ),
        case(
            "ExtractVolumePatches",
            input=floats(1, 3, 4, 3, 2),
            ksizes=[1, 2, 2, 2, 1],
            strides=[1] * 5,
            **VALID,
        ),
    ]
)


def batch_norm(op, x, **attrs):
    vectors = {name: floats(3, low=0.5) for name in ("scale", "offset", "mean", "variance")}
    return case(op, x=x, **vectors, **attrs)


test_normalization = table_tests(
    [
        batch_norm("FusedBatchNorm", floats(2, 3, 4, 3), gradient_order=2),
        batch_norm(
            "FusedBatchNormV2", floats(2, 3, 2, 2), data_format="NCHW", exponential_avg_factor=0.3
        ),
        case("LRN", input=floats(1, 2, 2, 7), depth_radius=2, bias=1.5, alpha=0.4, beta=0.75),
    ]
)

test_ranking = table_tests(
    [
        case("TopKV2", input=floats(2, 3, 6), k=3),
        case("TopKV2", input=ints(3, 9, high=3, dtype="uint8"), k=5, index_type="int64"),
        case("TopKV2", input=floats(4), k=0),
        case("TopKV2", input=floats(4), k=5),
        case("NthElement", input=floats(2, 6), n=1, reverse=True),
        case("InTopKV2", predictions=floats(6, 5), targets=[0, 1, 2, 3, 4, 7], k=2),
        case("InTopKV2", predictions=[[1.0, 1.0], [nan, 0.0]], targets=[1, 1], k=1),
        case("IsotonicRegression", input=floats(3, 7)),
        case("CTCGreedyDecoder", inputs=floats(6, 3, 3), sequence_length=[6, 0, 4]),
        case(
            "CTCGreedyDecoder",
            inputs=floats(6, 2, 3),
            sequence_length=[6, 5],
            merge_repeated=True,
            blank_index=0,
        ),
        case(
            "CTCBeamSearchDecoder",
            inputs=floats(5, 2, 3),
            sequence_length=[5, 3],
            beam_width=100,
            top_paths=2,
        ),
    ]
)


def test_batch_norm_for_inference():
    """TensorFlow leaves the two reserved outputs unwritten then, so they cannot be in a table."""
    given = [floats(2, 3, 2, 3), *(floats(3, low=0.5) for _ in range(4))]

    def program(tf):
        inputs = list(map(tf.constant, given))
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            outputs = tf.compat.v1.nn.fused_batch_norm(*inputs, is_training=False)
            total = tf.reduce_sum(tf.sin(outputs[0]))
        return list(outputs), tape.gradient(total, inputs[:3])

    assert_same_outcome(program)
