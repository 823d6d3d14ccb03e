"""Times a tf.data pipeline that reads, decodes, resizes and batches JPEG files.

It imports `tensorflow`, so the same file measures both libraries:

    python benchmarks/jpeg_pipeline.py
    thinflow run benchmarks/jpeg_pipeline.py
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image

PHOTO = (500, 375)
RESIZED = (224, 224)
BATCH = 32


def write_photos(folder: Path, count: int) -> list[str]:
    """Smooth shapes with grain, which compress about as well as photographs do."""
    draws = np.random.default_rng(0)
    paths = [str(folder / f"{number}.jpg") for number in range(count)]
    for path in paths:
        shapes = Image.fromarray(draws.integers(0, 256, (12, 16, 3), np.uint8)).resize(PHOTO)
        grainy = np.asarray(shapes) + draws.normal(0, 8, (*PHOTO[::-1], 1))
        Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(path, quality=90)
    return paths


def load(path: tf.Tensor) -> tf.Tensor:
    return tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(path), channels=3), RESIZED) / 255


def main() -> None:
    parser = argparse.ArgumentParser(description="Times a JPEG input pipeline.")
    parser.add_argument("--images", type=int, default=512)
    parser.add_argument("--passes", type=int, default=5, help="timed, after one that is not")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        paths = tf.data.Dataset.from_tensor_slices(write_photos(Path(folder), options.images))
        batches = paths.map(load, tf.data.AUTOTUNE).batch(BATCH).prefetch(tf.data.AUTOTUNE)
        mean = statistics.fmean(float(tf.reduce_mean(batch)) for batch in batches)
        rates = []
        for _ in range(options.passes):
            start = time.perf_counter()
            count = sum(batch.shape[0] for batch in batches)
            rates.append(count / (time.perf_counter() - start))
    print(f"{statistics.median(rates):.0f} images a second (mean pixel {mean:.4f})")


if __name__ == "__main__":
    main()
