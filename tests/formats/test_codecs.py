"""Image and sound files as other programs write them, against TensorFlow."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from PIL import Image

import thinflow
from oracle import program_tests

DRAWS = np.random.default_rng(0)
PIXELS = DRAWS.integers(0, 256, (70, 41, 4), np.uint8)


def saved(mode, kind, size=None, **options):
    file, image = io.BytesIO(), Image.fromarray(PIXELS)
    image = (image if "A" in mode else image.convert("RGB")).convert(mode)
    image.resize(size or image.size).save(file, kind, **options)
    return file.getvalue()


def without_segment(jpeg, marker):
    at = jpeg.index(marker)
    return jpeg[:at] + jpeg[at + 2 + int.from_bytes(jpeg[at + 2 : at + 4]) :]


JPEG, INK = saved("RGB", "JPEG"), saved("CMYK", "JPEG")
JPEGS = [
    JPEG,
    INK,
    without_segment(INK, b"\xff\xee"),
    saved("L", "JPEG"),
    saved("RGB", "JPEG", subsampling=1, progressive=True),
    saved("RGB", "JPEG", (300, 3)),
    saved("RGB", "JPEG", (3, 5), subsampling=0),
    JPEG[:20] + b"stray" + JPEG[20:-2] + b"stray\xff\xd9more",
    JPEG.replace(b"JFIF\0\1", b"JFIF\0\2"),
    JPEG[:900] + b"\xff\xd9",
]
# Brightness has four by two samples for each of colour.
RARE = saved("RGB", "JPEG").replace(b"\3\1\x22\0", b"\3\1\x42\0")
EXACT = {"dct_method": "INTEGER_ACCURATE"}
OPTIONS = [{}, EXACT, {"fancy_upscaling": False}, {"ratio": 2}, {"ratio": 8, "channels": 3}]
DENSITY = {"density_unit": "cm", "x_density": 40, "xmp_metadata": "<x/>"}

test_jpeg = program_tests(
    [
        lambda tf: [tf.io.decode_jpeg(file, **options) for file in JPEGS for options in OPTIONS],
        lambda tf: [tf.io.decode_jpeg(RARE, **options) for options in OPTIONS[:3]],
        lambda tf: [tf.io.decode_jpeg(JPEG, 1), *map(tf.io.extract_jpeg_shape, JPEGS)],
        lambda tf: [tf.io.decode_image(JPEG, dtype=to) for to in ("uint16", "float32", "float16")],
        lambda tf: [tf.io.decode_and_crop_jpeg(file, [1, 0, 15, 41]) for file in JPEGS[:5]],
        lambda tf: tf.io.decode_and_crop_jpeg(JPEG, [60, 0, 11, 4]),
        lambda tf: tf.io.decode_jpeg(JPEG[:-2], try_recover_truncated=True),
        lambda tf: tf.io.decode_jpeg(JPEG[:-40]),
        lambda tf: tf.io.decode_jpeg(JPEG[:100]),
        lambda tf: tf.io.decode_jpeg(JPEG[:900] + b"\xff\x07" + JPEG[900:]),
        lambda tf: [tf.io.is_jpeg(JPEG), tf.io.is_jpeg(b"GIF89a")],
        lambda tf: [
            tf.io.encode_jpeg(PIXELS[..., :count], quality=70, **options)
            for count in (1, 3)
            for options in ({}, {"progressive": True}, {"chroma_downsampling": False}, DENSITY)
        ],
        lambda tf: tf.io.encode_jpeg(PIXELS),
    ]
)


def chunk(kind, content):
    crc = zlib.crc32(kind + content)
    return struct.pack(">I4s", len(content), kind) + content + struct.pack(">I", crc)


def png(depth, color_type, *chunks, size=(40, 40), stated=None):
    """Its first pixel is all zeros."""
    row = size[0] * depth * {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[color_type] // 8
    rows = DRAWS.integers(0, 256, (size[1], 1 + row), np.uint8)
    rows[:, 0] = rows[0, :9] = 0
    header = chunk(b"IHDR", struct.pack(">IIBB3x", *(stated or size), depth, color_type))
    palette = chunk(b"PLTE", DRAWS.bytes(3 << depth)) if color_type == 3 else b""
    packed = zlib.compress(rows.tobytes())
    data = chunk(b"IDAT", packed[:99]) + chunk(b"IDAT", packed[99:]) + chunk(b"IEND", b"")
    early = [each for each in chunks if b"tRNS" not in each[:8]]
    late = [each for each in chunks if each not in early]
    return b"".join([b"\x89PNG\r\n\x1a\n", header, *early, palette, *late, data])


GAMMAS = [chunk(b"sRGB", b"\0"), *(chunk(b"gAMA", n.to_bytes(4)) for n in (35000, 98000))]
WHOLE = [png(depth, kind) for depth in (8, 16) for kind in (0, 2, 4, 6)]
KEYED = [
    *(png(depth, 0, chunk(b"tRNS", bytes(2))) for depth in (1, 2, 4, 8, 16)),
    *(png(depth, 2, chunk(b"tRNS", bytes(6))) for depth in (8, 16)),
    *(png(depth, 3, chunk(b"tRNS", b"\7")) for depth in (1, 4, 8)),
]
CURVED = [png(*kind, gamma) for kind in ((8, 2), (16, 6), (8, 3)) for gamma in GAMMAS]
WITH_METADATA = [
    png(8, 2, chunk(b"zTXt", b"xmp\0\0" + zlib.compress(bytes(2 << 20)))),
    png(8, 2, chunk(b"iCCP", b"name\0\0 not compressed"), chunk(b"pHYs", b"")),
    png(8, 2, GAMMAS[1][:-1] + b"?", chunk(b"acTL", b"short")),
]
DEEP = DRAWS.integers(0, 1 << 16, (2, 300, 1, 4), np.uint16)

test_png = program_tests(
    [
        lambda tf: [
            tf.io.decode_png(file, channels, dtype)
            for file in (*WHOLE, *KEYED, *CURVED, *WITH_METADATA)
            for channels in (0, 1, 3, 4)
            for dtype in ("uint8", "uint16")
        ],
        # TensorFlow gives a one-bit image an alpha of 1.
        lambda tf: [tf.io.decode_png(saved("1", "PNG"), channels) for channels in (0, 1, 3)],
        lambda tf: [tf.io.decode_jpeg(WHOLE[3], 3), tf.io.decode_image(WHOLE[1], dtype="float32")],
        lambda tf: tf.io.decode_png(WHOLE[1][:-30]),
        lambda tf: tf.io.decode_png(WHOLE[1][:200] + b"????" + WHOLE[1][204:]),
        lambda tf: [
            tf.io.decode_png(tf.io.encode_png(DEEP[..., :count].astype(dtype), 0)[1], 0, dtype)
            for count in (1, 2, 3, 4)
            for dtype in ("uint8", "uint16")
        ],
    ]
)


def gif(screen, *frames):
    """Each frame is its left, top, width, height, disposal and transparent index."""
    parts = [struct.pack("<6sHHBBB", b"GIF89a", *screen, 0x86, 5, 0), DRAWS.bytes(384)]
    for left, top, width, height, disposal, clear in frames:
        control = disposal << 2 | (clear is not None)
        parts.append(struct.pack("<3sBHBx", b"!\xf9\4", control, 0, clear or 0))
        parts.append(struct.pack("<cHHHHBB", b",", left, top, width, height, 0, 7))
        # With a clear code before each pixel, every code stays one byte long.
        parts += [bytes([2, 128, index]) for index in DRAWS.integers(0, 4, width * height)]
        parts.append(b"\1\x81\0")
    return b"".join(parts) + b";"


def animation(kind, **options):
    return saved("RGBA", kind, save_all=True, append_images=[Image.fromarray(~PIXELS)], **options)


GIFS = [
    animation("GIF"),
    gif((9, 9), (0, 0, 6, 5, 2, 1), (2, 1, 3, 3, 3, 0), (4, 3, 4, 4, 1, None)),
    gif((2, 2), (1, 1, 4, 3, 0, None)),
]
BMPS = [saved(mode, "BMP") for mode in ("L", "P", "RGB", "RGBA")]
WEBPS = [saved("RGB", "WEBP"), saved("RGBA", "WEBP", lossless=True), animation("WEBP")]
JXLS = [imagecodecs.jpegxl_encode(PIXELS[..., :3].copy(), usecontainer=box) for box in (0, 1)]

test_other_images = program_tests(
    [
        lambda tf: [
            tf.io.decode_image(file, expand_animations=expand)
            for file in (*GIFS, *BMPS, *WEBPS, *JXLS)
            for expand in (True, False)
        ],
        lambda tf: [tf.io.decode_bmp(file, channels) for file in BMPS for channels in (3, 4)],
        lambda tf: [tf.io.decode_gif(GIFS[1]), tf.io.decode_png(GIFS[2])],
        lambda tf: [tf.io.decode_webp(WEBPS[0]), tf.io.decode_jxl(JXLS[0])],
        lambda tf: tf.io.decode_png(GIFS[0]),
        lambda tf: tf.io.decode_bmp(BMPS[2][:-1]),
        lambda tf: tf.io.decode_webp(WEBPS[0][:-50]),
        lambda tf: tf.io.decode_image(b"<html>Not found</html>"),
        lambda tf: tf.io.decode_image(b""),
    ]
)


@pytest.mark.parametrize(
    "file",
    [
        png(8, 0, stated=(40_000, 40_000)),
        JPEG.replace(struct.pack(">HH", 70, 41), struct.pack(">HH", 40_000, 40_000)),
        GIFS[2].replace(struct.pack("<4H", 1, 1, 4, 3), struct.pack("<4H", 1, 1, 40_000, 40_000)),
        BMPS[2][:18] + struct.pack("<ii", 40_000, -40_000) + BMPS[2][26:],
        WEBPS[2][:24] + (30_000).to_bytes(3, "little") * 2 + WEBPS[2][30:],
        b"\xff\x0a" + (0b100 | 39_999 << 3 | 1 << 21).to_bytes(20, "little"),
    ],
    ids=["png", "jpeg", "gif", "bmp", "webp", "jxl"],
)
def test_too_many_pixels_are_refused_at_once(file):
    with pytest.raises(thinflow.errors.InvalidArgumentError, match="limit of 1,073,741,824"):
        thinflow.io.decode_image(file)


def test_a_picture_of_200_megapixels_is_decoded():
    header = chunk(b"IHDR", struct.pack(">IIBB3x", 16320, 12240, 1, 0))
    data = chunk(b"IDAT", zlib.compress(bytes(2041 * 12240), 1))
    assert thinflow.io.decode_png(WHOLE[0][:8] + header + data).shape == (12240, 16320, 1)


def test_a_gif_that_is_cut_short_is_not_a_shorter_one():
    with pytest.raises(thinflow.errors.InvalidArgumentError, match="ends inside a frame"):
        thinflow.io.decode_gif(GIFS[0][:-300])


def test_a_crop_is_a_part_of_the_whole():
    whole = thinflow.io.decode_jpeg(JPEG).numpy()
    assert (
        (thinflow.io.decode_and_crop_jpeg(JPEG, [3, 16, 13, 16]) == whole[3:16, 16:32])
        .numpy()
        .all()
    )


def test_the_masks_of_a_bmp_place_its_colours():
    header = struct.pack("<2s8xIIiiHHI20x", b"BM", 66, 40, 1, 1, 1, 32, 3)
    file = header + struct.pack("<3I", 0xFF << 24, 0xFF << 16, 0xFF << 8) + bytes([4, 3, 2, 1])
    assert thinflow.io.decode_bmp(file).numpy().tolist() == [[[1, 2, 3, 4]]]


SOUND = DRAWS.uniform(-1.2, 1.2, (50, 2)).astype("float32")
WAV = thinflow.audio.encode_wav(SOUND, 8000).numpy()
WAVS = [
    WAV[:4] + bytes(4) + WAV[8:],
    WAV[:12] + b"JUNK\4\0\0\0junk" + WAV[12:] + b"LIST\2\0\0\0no",
    WAV[:16] + b"\x12\0\0\0" + WAV[20:36] + b"\0\0note\3\0\0\0odd" + WAV[36:],
]

test_wav = program_tests(
    [
        lambda tf: tf.audio.encode_wav(SOUND, 8000),
        lambda tf: [tuple(tf.audio.decode_wav(file)) for file in WAVS],
        lambda tf: [tuple(tf.audio.decode_wav(WAV, *sizes)) for sizes in ((3, 60), (1, 20))],
        lambda tf: tf.audio.decode_wav(WAV[:-6]),
        lambda tf: tf.audio.decode_wav(WAV[:34] + b"\x18" + WAV[35:]),
        lambda tf: tf.audio.decode_wav(b"This is no sound at all."),
    ]
)


def test_wav_headers_that_tensorflow_refuses_give_the_same_sound():
    extensible = b"\x28\0\0\0\xfe\xff" + WAV[22:36] + bytes(8) + b"\1" + bytes(15)
    streamed, padded = WAV[:40] + b"\xff" * 4 + WAV[44:], b"note\1\0\0\0x\0"
    sound = thinflow.audio.decode_wav(WAV).audio.numpy()
    for file in (WAV[:16] + extensible + WAV[36:], streamed, WAV[:36] + padded + WAV[36:]):
        assert (thinflow.audio.decode_wav(file).audio.numpy() == sound).all()
