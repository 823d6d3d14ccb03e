"""`tf.image`, against TensorFlow."""

import numpy as np
import pytest

from oracle import assert_same_outcome, floats, ints, program_tests

PHOTO = floats(12, 17, 3, low=0, high=1)
BATCH = floats(4, 9, 6, 3, low=0, high=1)
BYTES = ints(12, 17, 3, high=256, dtype="uint8")
LARGE = floats(2, 2, 25, 24, 2, low=0, high=1)
BOXES, SCORES = floats(2, 12, 4, low=0, high=1), floats(2, 12, low=0, high=1)
UPRIGHT = np.sort(BOXES.reshape(2, 12, 2, 2), 2).reshape(2, 12, 4)
METHODS = [
    "bilinear",
    "nearest",
    "bicubic",
    "area",
    "lanczos3",
    "lanczos5",
    "gaussian",
    "mitchellcubic",
]

CHANGES = [
    lambda tf, x: [
        tf.image.resize(x, [5, 20], m, antialias=a) for m in METHODS for a in (False, True)
    ],
    lambda tf, x: tf.image.resize(x, [8, 8], preserve_aspect_ratio=True),
    lambda tf, x: tf.image.resize_with_pad(x, 6, 15),
    lambda tf, x: [tf.image.resize_with_crop_or_pad(x, *size) for size in ((5, 20), (15, 4))],
    lambda tf, x: [tf.image.central_crop(x, 0.55), tf.image.crop_to_bounding_box(x, 1, 2, 3, 4)],
    lambda tf, x: [tf.image.rot90(x, k) for k in (1, 2, -1, tf.size(x))],
    lambda tf, x: [tf.image.flip_up_down(x), tf.image.pad_to_bounding_box(x, 1, 2, 20, 21)],
    lambda tf, x: [tf.image.per_image_standardization(x), tf.image.total_variation(x)],
    lambda tf, x: [tf.image.adjust_gamma(x, 0.4, 2), tf.image.adjust_brightness(x, 0.1)],
    lambda tf, x: tf.image.grayscale_to_rgb(tf.image.rgb_to_grayscale(x)),
    lambda tf, x: [tf.image.rgb_to_yiq(x), tf.image.yiq_to_rgb(x)],
    lambda tf, x: [tf.image.rgb_to_yuv(x), tf.image.yuv_to_rgb(x)],
    lambda tf, x: [tf.image.stateless_random_flip_left_right(x, [s, 1]) for s in range(3)],
    lambda tf, x: tf.image.stateless_random_crop(x, [2] * len(x.shape), [1, 2]),
    lambda tf, x: tf.image.stateless_random_hue(x, 0.3, [1, 2]),
    lambda tf, x: tf.image.stateless_random_contrast(x, 0.3, 2, [1, 2]),
]


@pytest.mark.parametrize("change", CHANGES)
def test_one_image_and_a_batch(change):
    assert_same_outcome(lambda tf: [change(tf, tf.constant(x)) for x in (PHOTO, BATCH)])


@pytest.mark.parametrize("change", CHANGES)
def test_traced_with_unknown_sizes(change):
    def program(tf):
        spec = tf.TensorSpec([None, None, 3])
        return tf.function(lambda x: change(tf, x), input_signature=[spec])(PHOTO)

    assert_same_outcome(program)


def static_shapes(tf):
    def change(x):
        return [
            tf.image.resize(x, [4, 5], antialias=True),
            tf.image.resize_with_pad(x, 4, 5),
            tf.image.resize_with_crop_or_pad(x, 4, 5),
            tf.image.random_crop(x, [2, 2, 3]),
            tf.image.random_flip_left_right(x),
            tf.image.rgb_to_grayscale(x),
        ]

    traced = tf.function(change).get_concrete_function(tf.TensorSpec([None, None, 3]))
    return [output.shape for output in traced.outputs]


def seeded_augmentation(tf):
    tf.random.set_seed(3)
    results = [
        tf.image.random_flip_up_down(BATCH),
        tf.image.random_brightness(PHOTO, 0.2),
        tf.image.random_saturation(PHOTO, 0.5, 1.5),
        tf.image.random_crop(PHOTO, [3, 4, 3]),
        tuple(tf.image.sample_distorted_bounding_box([50, 60, 3], [[[0, 0, 1, 1.0]]], seed=4)),
    ]
    tf.random.set_seed(None)
    return results


KINDS = ["uint8", "int16", "uint16", "float32"]
test_programs = program_tests(
    [
        static_shapes,
        seeded_augmentation,
        lambda tf: [tf.image.convert_image_dtype(x, to) for x in (PHOTO, BYTES) for to in KINDS],
        lambda tf: tf.image.convert_image_dtype(PHOTO * 3 - 1, "uint8", saturate=True),
        lambda tf: tf.image.adjust_brightness(BYTES, 0.3),
        lambda tf: [
            tf.image.sobel_edges(tf.constant(BATCH)),
            tf.image.image_gradients(tf.constant(BATCH)),
        ],
        lambda tf: [tf.image.psnr(LARGE[0], LARGE[1], 1), tf.image.psnr(BYTES, BYTES[::-1], 255)],
        lambda tf: tf.image.ssim(LARGE, LARGE**2, 1.0),
        lambda tf: tf.image.ssim(LARGE[0], LARGE[0] ** 2, 1.0, 5, return_index_map=True),
        lambda tf: tf.image.ssim_multiscale(LARGE[0], LARGE[0] ** 2, 1.0, (0.3, 0.7), 5),
        lambda tf: tf.image.non_max_suppression_padded(UPRIGHT, SCORES, 9, 0.1, 0.2, True)[1],
        lambda tf: tf.image.non_max_suppression_with_scores(BOXES[0], SCORES[0], 5, 0.2),
        lambda tf: tf.image.draw_bounding_boxes(BATCH[:2], BOXES, None),
        lambda tf: tf.image.resize(PHOTO, [4, 4], "cubic"),
        lambda tf: tf.image.resize(PHOTO[0], [4, 4]),
        lambda tf: tf.image.crop_to_bounding_box(PHOTO, 10, 0, 5, 5),
        lambda tf: tf.image.random_crop(PHOTO, [13, 2, 3]),
    ]
)
