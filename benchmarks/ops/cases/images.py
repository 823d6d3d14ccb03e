"""Images and boxes, and the codecs of media."""

from inputs import Size, boxes, floats, fractions, ids, number, photo

from cases.family import RANDOM, family

HEIGHT, WIDTH = Size(16, 375), Size(16, 500)
PHOTO, IMAGE = photo(HEIGHT, WIDTH), fractions(HEIGHT, WIDTH, 3)
BATCH = fractions(Size(1, 8), Size(16, 128), Size(16, 128), 3)
FEATURES = floats(Size(1, 4), Size(8, 32), Size(8, 32), Size(4, 64))

case = family("images")
for method in ("bilinear", "nearest", "bicubic", "area", "lanczos3"):
    case(
        f"image.resize, {method}",
        IMAGE,
        number(Size(10, 224)),
        lambda tf, x, side, method=method: tf.image.resize(x, [side, side], method),
    )
case("image.resize, antialiased", PHOTO, size=[160, 160], antialias=True)
case("image.resize, bytes", PHOTO, size=[224, 224])
case("image.resize, features", FEATURES, size=[64, 64], gradient=True)
case("image.resize, nearest features", FEATURES, size=[64, 64], method="nearest", gradient=True)
case("image.resize, bicubic features", FEATURES, size=[48, 48], method="bicubic", gradient=True)
case("image.resize, enlarging", fractions(Size(8, 64), Size(8, 64), 3), size=[224, 224])
REGIONS = Size(2, 64)


def _box_by_box(tf, images, regions, which):
    """TensorFlow's gradient shares boxes among threads, which lose sums where two overlap."""
    pairs = zip(regions[:, None], which[:, None], strict=True)
    return tf.concat([tf.image.crop_and_resize(images, *pair, [14, 14]) for pair in pairs], 0)


case(
    "image.crop_and_resize",
    FEATURES,
    boxes(REGIONS),
    ids(Size(1, 4), REGIONS),
    crop_size=[14, 14],
    reference=_box_by_box,
    gradient=True,
)
for method in ("NEAREST", "BILINEAR"):
    case(
        f"ImageProjectiveTransformV3, {method.lower()}",
        BATCH,
        floats(1, 8).then(lambda _, x: x * 1e-4 + [0.9, -0.3, 5, 0.3, 0.9, -4, 0, 0]),
        lambda tf, x, transforms, method=method: tf.raw_ops.ImageProjectiveTransformV3(
            images=x,
            transforms=transforms,
            output_shape=x.shape[1:3],
            fill_value=0.0,
            interpolation=method,
            fill_mode="REFLECT",
        ),
    )
case("image.rgb_to_hsv", IMAGE)
case("image.hsv_to_rgb", IMAGE)
case("image.rgb_to_grayscale", IMAGE)
case("image.adjust_hue", IMAGE, delta=0.1)
case("image.adjust_saturation", IMAGE, saturation_factor=1.3)
case("image.adjust_contrast", IMAGE, contrast_factor=1.3)
case("image.convert_image_dtype", IMAGE, dtype="uint8", saturate=True)
case("image.per_image_standardization", BATCH)
case("image.flip_left_right", PHOTO, lambda tf, x: tf.image.flip_left_right(x) + 1)
case("image.rot90", IMAGE, lambda tf, x: tf.image.rot90(x) + 1)
case("image.sobel_edges", BATCH)
case("image.ssim", *[fractions(2, Size(16, 96), Size(16, 96), 3)] * 2, max_val=1.0, tolerance=1e-2)
case(
    "image.extract_glimpse",
    BATCH,
    fractions(Size(1, 8), 2),
    lambda tf, x, at: tf.image.extract_glimpse(x, [64, 64], at, noise="zero"),
)

case = family("boxes")
COUNT = Size(16, 5000)
case("image.non_max_suppression", boxes(COUNT), fractions(COUNT), max_output_size=100)
case(
    "image.non_max_suppression_with_scores",
    boxes(Size(16, 1000)),
    fractions(Size(16, 1000)),
    max_output_size=100,
    soft_nms_sigma=0.5,
)
case(
    "image.combined_non_max_suppression",
    boxes(2, Size(16, 1000), 1),
    fractions(2, Size(16, 1000), Size(2, 20)),
    max_output_size_per_class=20,
    max_total_size=50,
)
case("image.draw_bounding_boxes", BATCH, boxes(Size(1, 8), 20), fractions(4, 3))
case(
    "image.sample_distorted_bounding_box",
    boxes(1, Size(1, 8)),
    lambda tf, found: tf.image.sample_distorted_bounding_box([375, 500, 3], found),
    tolerance=RANDOM,
)

# Two encoders may write different bytes for the same image.
case = family("codecs")
case("io.encode_jpeg", PHOTO, tolerance=RANDOM)
case("io.encode_png", PHOTO, tolerance=RANDOM)
case("io.decode_png", PHOTO.then(lambda tf, x: tf.io.encode_png(x)))
case(
    "io.decode_jpeg",
    PHOTO.then(lambda tf, x: tf.io.encode_jpeg(x)),
    lambda tf, file: tf.cast(tf.io.decode_jpeg(file), tf.float32),
    tolerance=0.05,
)
SOUND = fractions(Size(100, 160_000), 1)
case(
    "Mfcc",
    fractions(Size(800, 16_000), 1),
    lambda tf, x: tf.raw_ops.Mfcc(
        spectrogram=tf.raw_ops.AudioSpectrogram(input=x, window_size=480, stride=160),
        sample_rate=16_000,
    ),
)
case("audio.encode_wav", SOUND, sample_rate=16_000)
case("audio.decode_wav", SOUND.then(lambda tf, x: tf.audio.encode_wav(x, 16_000)))
