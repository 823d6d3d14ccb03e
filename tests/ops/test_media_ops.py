"""Fourier transforms and the ops on images and boxes, against TensorFlow."""

import numpy as np

from op_table import case, floats, ints, table_tests


def waves(*shape):
    return floats(*shape, dtype="complex64")


test_fourier = table_tests(
    [
        *(case(name, input=waves(2, 3, 4)) for name in ("FFT", "IFFT", "FFT2D", "IFFT3D")),
        case("FFT", input=floats(5, dtype="complex128"), gradient_order=2),
        case("FFT2D", input=waves(4)),
        case("RFFT", input=floats(2, 8), fft_length=[8]),
        case("RFFT", input=floats(7), fft_length=[7]),
        case("RFFT", input=floats(2, 9), fft_length=[6], gradient_order=0),
        case("RFFT", input=floats(4), fft_length=[8]),
        case("RFFT2D", input=floats(2, 3, 6), fft_length=[3, 6]),
        case("RFFT3D", input=floats(2, 3, 4), fft_length=[2, 3, 4]),
        case("IRFFT", input=waves(2, 5), fft_length=[8]),
        case("IRFFT", input=waves(4), fft_length=[7]),
        case("IRFFT2D", input=waves(4, 3), fft_length=[4, 4]),
    ]
)

FLAGS = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
FILTERS = [
    "lanczos1",
    "lanczos3",
    "lanczos5",
    "gaussian",
    "box",
    "triangle",
    "keyscubic",
    "mitchellcubic",
]
test_resizing = table_tests(
    [
        *(
            case(f"Resize{method}", images=floats(2, 5, 9, 2), size=[8, 4], **flags)
            for method in ("Bilinear", "Bicubic", "NearestNeighbor")
            for flags in FLAGS
        ),
        case("ResizeBilinear", images=ints(1, 4, 4, 3, dtype="uint8"), size=[1, 7]),
        case("ResizeBilinear", images=floats(1, 4, 4, 3), size=[0, 7]),
        case("ResizeArea", images=floats(2, 5, 9, 2), size=[8, 4]),
        case("ResizeArea", images=floats(1, 7, 3, 1), size=[3, 5], align_corners=True),
        *(
            case(
                "ScaleAndTranslate",
                images=floats(1, 6, 11, 2),
                size=[9, 4],
                scale=[1.5, 0.37],
                translation=[0.0, 0.3],
                kernel_type=kind,
                antialias=kind != "lanczos1",
            )
            for kind in FILTERS
        ),
    ]
)

CROPS = {"boxes": [[0.1, 0.2, 0.9, 0.75], [0.95, -0.2, 0.3, 1.2]], "box_ind": [1, 0]}
TRANSFORMS = [
    [0.9, 0.4, -3.3, -0.35, 1.6, 2.2, 0.0, 0.0],
    [1.7, 0.1, 0.6, 0.2, 0.9, -6.1, 0.01, 0.02],
]
test_warping = table_tests(
    [
        case(
            "CropAndResize",
            image=floats(2, 6, 7, 2),
            **CROPS,
            crop_size=[3, 4],
            extrapolation_value=5,
        ),
        case(
            "CropAndResize", image=floats(2, 6, 7, 2), **CROPS, crop_size=[1, 3], method="nearest"
        ),
        case(
            "CropAndResize", image=floats(1, 6, 7, 2), **CROPS, crop_size=[2, 2], gradient_order=0
        ),
        case(
            "CropAndResize",
            image=ints(1, 38, 24, 1, dtype="uint8"),
            boxes=[[0.0, 0.3, 1.0, 1.0]],
            box_ind=[0],
            crop_size=[24, 14],
            gradient_order=0,
        ),
        *(
            case(
                "ImageProjectiveTransformV3",
                images=floats(2, 5, 6, 2),
                transforms=TRANSFORMS,
                output_shape=[7, 8],
                fill_value=0.5,
                interpolation=interpolation,
                fill_mode=mode,
                gradient_order=int(mode == "CONSTANT"),
            )
            for interpolation in ("NEAREST", "BILINEAR")
            for mode in ("CONSTANT", "REFLECT", "WRAP", "NEAREST")
        ),
    ]
)

GREYS = np.float32([[[0, 0, 0], [1, 1, 1], [0.5, 0.5, 0.2], [0.1, 0.7, 0.7]]])
test_colors = table_tests(
    [
        case("RGBToHSV", images=floats(4, 5, 3, low=0, high=1)),
        case("RGBToHSV", images=GREYS, gradient_order=0),
        case("HSVToRGB", images=floats(4, 5, 3, low=0, high=1)),
        case("AdjustHue", images=floats(4, 5, 3), delta=-0.3),
        case("AdjustHue", images=GREYS, delta=0.9),
        case("AdjustSaturation", images=floats(4, 5, 3, low=0), scale=1.6),
        case("AdjustSaturation", images=GREYS, scale=0.2),
        case("AdjustContrastv2", images=floats(2, 4, 5, 2), contrast_factor=1.7),
    ]
)

BOXES = {"boxes": floats(30, 4, low=0, high=1), "scores": floats(30, low=0, high=1)}
LIMITS = {"iou_threshold": 0.2, "score_threshold": 0.3}
test_boxes = table_tests(
    [
        case("NonMaxSuppression", **BOXES, max_output_size=5),
        case("NonMaxSuppressionV2", **BOXES, max_output_size=50, iou_threshold=0.1),
        case("NonMaxSuppressionV2", **BOXES, max_output_size=50, iou_threshold=1.5),
        case(
            "NonMaxSuppressionV2",
            boxes=floats(0, 4),
            scores=floats(0),
            max_output_size=3,
            iou_threshold=0.5,
        ),
        case("NonMaxSuppressionV3", **BOXES, max_output_size=50, **LIMITS),
        case(
            "NonMaxSuppressionV4",
            **BOXES,
            max_output_size=25,
            **LIMITS,
            pad_to_max_output_size=True,
        ),
        case("NonMaxSuppressionV5", **BOXES, max_output_size=25, **LIMITS, soft_nms_sigma=0.4),
        case(
            "NonMaxSuppressionWithOverlaps",
            overlaps=floats(8, 8, low=0, high=1),
            scores=floats(8),
            max_output_size=6,
            overlap_threshold=0.7,
            score_threshold=-1.0,
        ),
        *(
            case(
                "CombinedNonMaxSuppression",
                boxes=floats(2, 9, kinds, 4),
                scores=floats(2, 9, 3),
                max_output_size_per_class=3,
                max_total_size=12,
                **LIMITS,
                pad_per_class=kinds == 1,
            )
            for kinds in (1, 3)
        ),
        *(
            case(
                "StatelessSampleDistortedBoundingBox",
                image_size=[90, 61, 3],
                bounding_boxes=[[[0.1, 0.2, 0.6, 0.9]]],
                min_object_covered=0.5,
                seed=[seed, 2],
                gradient_order=0,
            )
            for seed in range(3)
        ),
        case(
            "DrawBoundingBoxesV2",
            images=floats(2, 7, 8, 3),
            boxes=floats(2, 9, 4, low=-0.3, high=1.3),
            colors=floats(2, 4),
        ),
        *(
            case(
                "ExtractGlimpseV2",
                input=floats(3, 6, 7, 2),
                size=[3, 4],
                offsets=floats(3, 2, low=-1, high=1 if normalized else 4),
                centered=centered,
                normalized=normalized,
                uniform_noise=False,
                noise="zero",
            )
            for centered in (False, True)
            for normalized in (False, True)
        ),
    ]
)
