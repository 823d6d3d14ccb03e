"""Times everyday tf.data pipelines, each in its first pass and in a later one.

It imports `tensorflow`, so the same file measures both libraries. Words choose pipelines:

    python benchmarks/pipelines.py csv windows
    thinflow run benchmarks/pipelines.py csv windows
"""

import argparse
import functools
import tempfile
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

Dataset, AUTOTUNE = tf.data.Dataset, tf.data.AUTOTUNE
COUNT = 10_000
DRAWS = np.random.default_rng(0)
WORDS = np.array([f"Word{number}" for number in range(2000)])
LINES = [" ".join(DRAWS.choice(WORDS, DRAWS.integers(3, 40))) for _ in range(COUNT)]
NUMBERS = DRAWS.normal(size=(COUNT, 16)).astype("float32")
PICTURES = DRAWS.integers(256, size=(COUNT, 28, 28, 1), dtype="uint8")
LABELS = DRAWS.integers(10, size=COUNT)
SCRATCH = tempfile.TemporaryDirectory()
TABLE = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(WORDS, np.arange(2000)), -1)
FEATURES = {
    "x": tf.io.FixedLenFeature([16], tf.float32),
    "words": tf.io.VarLenFeature(tf.string),
    "pixels": tf.io.FixedLenFeature([], tf.string),
}


@functools.cache
def text_file() -> str:
    path = Path(SCRATCH.name, "lines.txt")
    path.write_text("\n".join(LINES))
    return str(path)


@functools.cache
def csv_file() -> str:
    path = Path(SCRATCH.name, "rows.csv")
    pairs = zip(NUMBERS, LINES, strict=True)
    path.write_text("".join(f'{",".join(map(str, x))},"{line[:20]}"\n' for x, line in pairs))
    return str(path)


@functools.cache
def record_file() -> str:
    path = f"{SCRATCH.name}/records"
    with tf.io.TFRecordWriter(path) as writer:
        for x, line, picture in zip(NUMBERS, LINES, PICTURES, strict=True):
            example = tf.train.Example()
            features = example.features.feature
            features["x"].float_list.value.extend(x.tolist())
            features["words"].bytes_list.value.extend(line.encode().split())
            features["pixels"].bytes_list.value.append(picture.tobytes())
            writer.write(example.SerializeToString())
    return path


def lines() -> Dataset:
    return tf.data.TextLineDataset(text_file())


def records() -> Dataset:
    return tf.data.TFRecordDataset(record_file())


def pictures() -> Dataset:
    return Dataset.from_tensor_slices((PICTURES, LABELS))


def ids_of(line: tf.Tensor) -> tf.Tensor:
    return TABLE.lookup(tf.strings.split(line))


def scaled(picture: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    return tf.cast(picture, tf.float32) / 255, tf.one_hot(label, 10)


def augmented(picture: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    padded = tf.image.resize_with_crop_or_pad(picture, 32, 32)
    return tf.image.random_flip_left_right(tf.image.random_crop(padded, [28, 28, 1])), label


def decoded(record: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    row = tf.io.parse_single_example(record, FEATURES)
    return tf.reshape(tf.io.decode_raw(row["pixels"], tf.uint8), [28, 28]), row["x"]


def vectorizer(length: int | None) -> keras.layers.TextVectorization:
    words = np.char.lower(WORDS).tolist()
    return keras.layers.TextVectorization(vocabulary=words, output_sequence_length=length)


def windows() -> Dataset:
    series = Dataset.from_tensor_slices(NUMBERS).window(25, 1, drop_remainder=True)
    return series.flat_map(lambda each: each.batch(25)).map(lambda x: (x[:-1], x[-1, 0]))


PIPELINES = {
    "arrays": lambda: pictures().shuffle(COUNT).batch(32),
    "arrays scaled and cached": lambda: pictures().map(scaled).cache().shuffle(1000).batch(32),
    "arrays augmented": lambda: pictures().map(scaled).map(augmented, AUTOTUNE).batch(32),
    "arrays standardised": lambda: (
        pictures().map(lambda x, _: tf.image.per_image_standardization(x)).batch(32)
    ),
    "arrays filtered": lambda: pictures().filter(lambda _, label: label < 2).batch(32),
    "arrays with a branch": lambda: pictures().map(lambda x, y: x if y > 4 else 255 - x).batch(32),
    "single elements": lambda: Dataset.range(COUNT).map(lambda n: n * 2),
    "generator": lambda: Dataset.from_generator(lambda: NUMBERS[:2000], tf.float32, [16]).batch(32),
    "sampled": lambda: (
        Dataset.sample_from_datasets([pictures(), pictures()], seed=1).take(COUNT).batch(32)
    ),
    "windows": lambda: windows().shuffle(1000).batch(32),
    "time series": lambda: keras.utils.timeseries_dataset_from_array(NUMBERS, LABELS, 25),
    "text padded": lambda: lines().map(ids_of).shuffle(1000).padded_batch(32),
    "text bucketed": lambda: (
        lines().map(ids_of).bucket_by_sequence_length(tf.size, [10, 20], [32] * 3)
    ),
    "text ragged": lambda: lines().map(tf.strings.split).ragged_batch(32),
    "text packed": lambda: (
        lines().map(ids_of).unbatch().batch(129, True).map(lambda x: (x[:-1], x[1:])).batch(8)
    ),
    "text flattened": lambda: (
        lines()
        .take(2000)
        .flat_map(lambda line: Dataset.from_tensor_slices(ids_of(line)))
        .batch(512)
    ),
    "text vectorised by line": lambda: lines().map(vectorizer(30)).batch(32),
    "text vectorised by row": lambda: lines().map(lambda x: x[None]).map(vectorizer(30)).batch(32),
    "text vectorised by batch": lambda: lines().batch(32).map(vectorizer(None), AUTOTUNE),
    "csv by line": lambda: (
        tf.data.TextLineDataset(csv_file())
        .map(lambda line: tf.stack(tf.io.decode_csv(line, [0.0] * 16 + [""])[:16]))
        .batch(32)
    ),
    "csv rows": lambda: (
        tf.data.experimental.CsvDataset(csv_file(), [0.0] * 16 + [""]).shuffle(1000).batch(32)
    ),
    "records": lambda: records().batch(256),
    "records decoded": lambda: (
        records().map(decoded, AUTOTUNE).shuffle(1000).batch(32).prefetch(AUTOTUNE)
    ),
    "records sparse": lambda: (
        records().map(lambda r: tf.io.parse_single_example(r, FEATURES)).batch(32)
    ),
    "records by batch": lambda: records().batch(32).map(lambda r: tf.io.parse_example(r, FEATURES)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--cpu", action="store_true", help="Processor time, for a busy machine.")
    options = parser.parse_args()
    clock = time.process_time if options.cpu else time.perf_counter
    print(f"{'Pipeline':28}{'Elements':>9}{'First ms':>10}{'Later ms':>10}")
    for name, make in PIPELINES.items():
        if not options.words or any(word in name for word in options.words):
            dataset, times = make(), []
            for _ in range(2):
                start = clock()
                count = sum(1 for _ in dataset)
                times.append((clock() - start) * 1000)
            print(f"{name:28}{count:9}{times[0]:10.0f}{times[1]:10.0f}", flush=True)


if __name__ == "__main__":
    main()
