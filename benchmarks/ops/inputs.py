"""Describes the inputs of cases. Wherever a number is asked for, a `Size` gives it both values."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Size(NamedTuple):
    small: int
    realistic: int


def _resolved(arguments, size):
    return [getattr(each, size) if isinstance(each, Size) else each for each in arguments]


@dataclass(frozen=True)
class Input:
    """What `build(random, *arguments)` gives, as a tensor unless `convert(tf, it)` says how."""

    build: Callable
    arguments: tuple
    convert: Callable = lambda tf, array: tf.constant(array)

    def make(self, tf, size, seed):
        return self.convert(tf, _built(self.build, seed, *_resolved(self.arguments, size)))

    def then(self, convert):
        """The input after more work in the engine, which is not timed."""
        first = self.convert
        return type(self)(self.build, self.arguments, lambda tf, x: convert(tf, first(tf, x)))

    def cast(self, dtype):
        return self.then(lambda tf, x: tf.cast(x, dtype))

    def held(self, convert):
        """A table or a variable made from the input, which a function captures."""
        return State(self.build, self.arguments, self.then(convert).convert)


class State(Input):
    """An input that is not an argument of the function."""


@functools.lru_cache(maxsize=16)
def _built(build, seed, *arguments):
    return build(np.random.default_rng(seed), *arguments)


def described(build, convert=Input.convert):
    """Turns `build(random, *arguments)` into a function of the arguments that gives an `Input`."""
    return lambda *arguments: Input(build, arguments, convert)


def number(size):
    """A Python integer."""
    return State(lambda _, value: value, (size,), lambda _, value: value)


def variable(initial):
    return initial.held(lambda tf, value: tf.Variable(value))


floats = described(lambda random, *shape: random.standard_normal(shape, np.float32))
fractions = described(lambda random, *shape: random.uniform(0.05, 0.95, shape).astype(np.float32))
bools = described(lambda random, *shape: random.random(shape) < 0.5)
ids = described(lambda random, limit, *shape: random.integers(limit, size=shape, dtype=np.int32))
distinct_ids = described(
    lambda random, limit, count: random.permutation(limit)[:count].astype(np.int32)
)
pixels = described(lambda random, *shape: random.integers(256, size=shape, dtype=np.uint8))


def long_ids(limit, *shape):
    return ids(limit, *shape).cast("int64")


def sorted_ids(limit, count):
    return ids(limit, count).then(lambda tf, x: tf.constant(np.sort(x)))


@described
def complexes(random, *shape):
    return random.standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0]


@described
def definite_matrices(random, count, size):
    factors = random.standard_normal((count, size, size))
    return (factors @ factors.mT / size + np.eye(size)).astype(np.float32)


@described
def boxes(random, *shape):
    corners = random.uniform(0, 0.8, (*shape, 2))
    sides = random.uniform(0.02, 0.2, (*shape, 2))
    return np.concatenate([corners, corners + sides], -1).astype(np.float32)


@described
def photo(random, height, width):
    """Smooth shapes with some noise, which compress about as a photograph does."""
    rows, columns, channels = np.ogrid[:height, :width, 1:4]
    waves = np.sin(rows * channels / 23) * np.cos(columns / (7 * channels))
    return (128 + 90 * waves + random.normal(0, 6, waves.shape)).astype(np.uint8)


@functools.cache
def vocabulary():
    random = np.random.default_rng(0)
    letters = np.frombuffer(b"etaoinshrdlucmfwypT", np.uint8)
    found = (random.choice(letters, size).tobytes() for size in random.integers(2, 12, 30_000))
    return np.array(list(dict.fromkeys(found)), object)


def _words(random, *shape):
    return vocabulary()[random.zipf(1.1, shape) % len(vocabulary())]


words = described(_words)
known_words = described(lambda _, count: vocabulary()[:count])


@described
def sentences(random, count):
    marks = np.array([b" "] * 12 + [b", ", b". ", " é ".encode()], object)
    lengths = random.integers(5, 60, count)
    return np.array(
        [b"".join(_words(random, n) + random.choice(marks, n)) for n in lengths], object
    )


@described
def numerals(random, form, count):
    return np.array([form % x for x in random.normal(0, 1000, count)], object)


def _row_lengths(random, rows):
    return random.integers(0, 40, rows)


def ragged(rows, values):
    """About 20 values in each row, from `values(random, count)`."""

    def build(random, count):
        lengths = _row_lengths(random, count)
        return values(random, int(lengths.sum())), lengths

    return Input(build, (rows,), lambda tf, parts: tf.RaggedTensor.from_row_lengths(*parts))


def ragged_floats(rows):
    return ragged(rows, lambda random, count: random.standard_normal(count, np.float32))


def ragged_ids(rows, limit):
    return ragged(rows, lambda random, count: random.integers(limit, size=count))


def ragged_words(rows):
    return ragged(rows, _words)


def as_sparse(rows):
    return rows.then(lambda _, tensor: tensor.to_sparse())


def _sparse_matrix(random, height, width, count):
    places = np.unique(random.integers(height * width, size=count))
    values = random.standard_normal(len(places), np.float32)
    return np.stack(np.divmod(places, width), 1), values, [height, width]


sparse_matrix = described(_sparse_matrix, lambda tf, parts: tf.SparseTensor(*parts))
