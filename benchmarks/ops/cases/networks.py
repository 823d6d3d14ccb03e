"""The layers and losses of neural networks."""

from inputs import Size, floats, fractions, ids

from cases.family import RANDOM, family

ROWS, CLASSES = Size(8, 512), Size(16, 1000)
LOGITS, LABELS = floats(ROWS, CLASSES), ids(CLASSES, ROWS)
BATCH, SIDE, DEPTH = Size(1, 8), Size(8, 28), Size(4, 64)
IMAGES = floats(BATCH, SIDE, SIDE, DEPTH)
VOLUMES = floats(1, Size(4, 16), SIDE, SIDE, Size(4, 16))
SAME = {"strides": 1, "padding": "SAME"}

case = family("activations")
for name in ["relu", "relu6", "leaky_relu", "elu", "selu", "softplus", "softsign", "gelu", "silu"]:
    case(f"nn.{name}", LOGITS, gradient=name in ("relu", "elu", "softplus", "gelu"))
case("nn.softmax", LOGITS, gradient=True)
case("nn.softmax, short rows", floats(Size(8, 50_000), 10))
case("nn.log_softmax", LOGITS)
case("nn.bias_add", IMAGES, floats(DEPTH), gradient=True)
case("nn.dropout", LOGITS, rate=0.1, tolerance=RANDOM)
case("nn.l2_normalize", LOGITS, axis=1)
case("nn.moments", IMAGES, axes=[0, 1, 2])
case("nn.local_response_normalization", IMAGES, gradient=True)
case(
    "fused_batch_norm",
    IMAGES,
    floats(DEPTH),
    floats(DEPTH),
    lambda tf, *inputs: tf.compat.v1.nn.fused_batch_norm(*inputs),
    gradient=True,
    tolerance=5e-3,
)

case = family("losses")
case("nn.softmax_cross_entropy_with_logits", LOGITS.then(lambda tf, x: tf.nn.softmax(x)), LOGITS)
case("nn.sparse_softmax_cross_entropy_with_logits", LABELS, LOGITS, gradient=True)
case("nn.sigmoid_cross_entropy_with_logits", fractions(ROWS, CLASSES), LOGITS)
case("math.in_top_k", LABELS, LOGITS, k=5)
case("math.confusion_matrix", *[ids(20, Size(8, 100_000))] * 2, num_classes=20)
case("nn.isotonic_regression", floats(Size(2, 64), Size(8, 256)))
SPEECH = floats(Size(10, 100), Size(2, 16), 30)


def _lengths(tf, logits):
    return tf.fill([logits.shape[1]], logits.shape[0])


def _ctc_loss(tf, logits, labels):
    sizes = tf.fill([labels.shape[0]], labels.shape[1])
    return tf.nn.ctc_loss(labels, logits, sizes, _lengths(tf, logits), blank_index=29)


case("nn.ctc_loss", SPEECH, ids(29, Size(2, 16), Size(3, 20)), _ctc_loss, gradient=True)
case("nn.ctc_greedy_decoder", SPEECH, lambda tf, x: tf.nn.ctc_greedy_decoder(x, _lengths(tf, x)))
case(
    "nn.ctc_beam_search_decoder",
    floats(Size(10, 50), Size(1, 4), 30),
    lambda tf, x: tf.nn.ctc_beam_search_decoder(3 * x, _lengths(tf, x), 16)[0],
)

case = family("convolutions")
case("nn.conv2d", IMAGES, floats(3, 3, DEPTH, DEPTH), **SAME, gradient=True)
case("nn.conv2d, 1 x 1", IMAGES, floats(1, 1, DEPTH, 128), **SAME, gradient=True)
case("nn.conv2d, dilated", IMAGES, floats(3, 3, DEPTH, 32), **SAME, dilations=2)
case("nn.conv2d, grouped", IMAGES, floats(3, 3, Size(1, 16), DEPTH), **SAME)
PHOTOS = floats(Size(1, 2), Size(16, 224), Size(16, 224), 3)
case("nn.conv2d, a stem", PHOTOS, floats(7, 7, 3, 32), strides=2, padding="SAME", gradient=True)
case(
    "nn.conv2d, as wide as its input",
    floats(BATCH, Size(8, 100), DEPTH, 1),
    floats(3, DEPTH, 1, DEPTH),
    strides=1,
    padding="VALID",
    gradient=True,
)
case(
    "nn.conv1d",
    floats(BATCH, Size(16, 1000), DEPTH),
    floats(5, DEPTH, DEPTH),
    stride=1,
    padding="SAME",
)
case(
    "nn.conv3d",
    VOLUMES,
    floats(3, 3, 3, Size(4, 16), 16),
    strides=[1] * 5,
    padding="SAME",
    gradient=True,
)
case(
    "nn.depthwise_conv2d",
    IMAGES,
    floats(3, 3, DEPTH, 1),
    strides=[1] * 4,
    padding="SAME",
    gradient=True,
)
case(
    "nn.conv2d_transpose",
    IMAGES,
    floats(3, 3, 32, DEPTH),
    lambda tf, x, w: tf.nn.conv2d_transpose(
        x, w, [x.shape[0], 2 * x.shape[1], 2 * x.shape[2], 32], 2
    ),
)

case = family("pooling")
case("nn.max_pool2d", IMAGES, ksize=2, strides=2, padding="VALID", gradient=True)
case("nn.max_pool2d, overlapping", IMAGES, ksize=3, strides=2, padding="SAME", gradient=True)
case("nn.avg_pool2d", IMAGES, ksize=3, **SAME, gradient=True)
case("nn.max_pool3d", VOLUMES, ksize=2, strides=2, padding="VALID", gradient=True)
case("nn.avg_pool3d", VOLUMES, ksize=2, strides=2, padding="VALID", gradient=True)
case(
    "extract_volume_patches",
    VOLUMES,
    ksizes=[1, 2, 2, 2, 1],
    strides=[1, 2, 2, 2, 1],
    padding="VALID",
)
case("nn.max_pool_with_argmax", IMAGES, ksize=2, strides=2, padding="VALID", gradient=True)
for name in ("max", "avg"):
    case(
        f"nn.fractional_{name}_pool",
        IMAGES,
        pooling_ratio=[1, 1.4, 1.4, 1],
        seed=1,
        gradient=True,
        tolerance=RANDOM,
    )
ONES = [1, 1, 1, 1]
case(
    "nn.dilation2d",
    IMAGES,
    floats(3, 3, DEPTH),
    lambda tf, x, w: tf.nn.dilation2d(x, w, ONES, "SAME", "NHWC", ONES),
    gradient=True,
)
case(
    "image.extract_patches",
    PHOTOS,
    sizes=[1, 8, 8, 1],
    strides=[1, 8, 8, 1],
    rates=ONES,
    padding="VALID",
)
case(
    "image.extract_patches, overlapping",
    IMAGES,
    sizes=[1, 3, 3, 1],
    strides=ONES,
    rates=ONES,
    padding="SAME",
)
