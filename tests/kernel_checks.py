"""Checks compiled kernels against NumPy. It is a script, to run under other instruction sets.

With `guarded`, every buffer ends at a page that may not be touched, and with `guarded-front` it
starts at one. An access outside a buffer then kills the process.
"""

import ctypes
import mmap
import sys

import numpy as np

import thinflow as tf
from random_graphs import inputs, program
from thinflow.compiler.cpu import routine, target

numbers = np.random.default_rng(0)


def guard(at_front):
    page, protect = mmap.PAGESIZE, ctypes.CDLL(None).mprotect
    protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int

    def fenced(array):
        size = -(-array.nbytes // page) * page
        memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
        for start in (0, page + size):
            assert protect(memory.ctypes.data + start, page, 0) == 0
        start = page if at_front else page + size - array.nbytes
        copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
        copy[...] = array
        return copy

    def run(self, arrays):
        copies = {id(array): fenced(array) for array in arrays}
        arena = fenced(np.zeros(self.arena_words, np.int64))
        everything = arena, self.table, *(copies[id(array)] for array in arrays)
        while status := self.drive(everything):
            self._prepare_to_resume(status, everything)
        for array in arrays:
            if array.flags.writeable:
                array[...] = copies[id(array)]

    routine.Instance.run = run


def close(actual, expected):
    scale = 1 + np.abs(expected).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4 * scale)


def products():
    for rows, depth, columns in [
        (1, 300, 70),
        (7, 1, 5),
        (13, 2100, 17),
        (200, 33, 129),
        (90, 70, 1),
        (3, 90, 700),
    ]:
        for dtype in ("float32", "float64"):
            a = numbers.standard_normal((rows, depth)).astype(dtype)
            b = numbers.standard_normal((depth, columns)).astype(dtype)
            both = tf.function(lambda a, b, c, d: (a @ b + 1, tf.matmul(c, d, True, True)))
            plain, turned = both(a, b, a.T.copy(), b.T.copy())
            close(plain, a @ b + 1)
            close(turned, a @ b)


def convolutions():
    def compute(x, kernel, depthwise, stride):
        with tf.GradientTape() as tape:
            tape.watch([x, kernel, depthwise])
            y = tf.nn.conv2d(x, kernel, stride, "SAME")
            y = tf.nn.depthwise_conv2d(tf.tanh(y / 9), depthwise, [1] * 4, "SAME")
            y = tf.nn.avg_pool2d(y, 2, 2, "SAME")
        return y, *tape.gradient(y, [x, kernel, depthwise])

    for size, channels, filters, stride in [(7, 3, 5, 2), (10, 128, 136, 1)]:
        shapes = (2, size, size + 1, channels), (3, 3, channels, filters), (3, 3, filters, 1)
        arrays = [tf.constant(numbers.standard_normal(shape, np.float32)) for shape in shapes]
        wide = compute(*(tf.cast(each, tf.float64) for each in arrays), stride)
        for actual, expected in zip(tf.function(compute)(*arrays, stride), wide, strict=True):
            close(actual, expected)


def large_rows_and_columns():
    def compute(x, y):
        mean, variance = tf.nn.moments(x, [-1], keepdims=True)
        scaled = (x - mean) * tf.math.rsqrt(variance)
        sums = tf.reduce_sum(x * y, 0) + 1, tf.reduce_max(y, 0)
        return tf.nn.softmax(scaled * y[0]), scaled[::-1] - mean, tf.matmul(x, y, True), *sums

    for shape in [(1100, 128), (300, 531), (129, 1031)]:
        x, y = (tf.constant(numbers.standard_normal(shape, np.float32)) for _ in range(2))
        wide = compute(tf.cast(x, tf.float64), tf.cast(y, tf.float64))
        for actual, expected in zip(tf.function(compute)(x, y), wide, strict=True):
            close(actual, expected)


def short_rows():
    def compute(x):
        return tf.reduce_sum(x * x, -1), tf.reduce_max(x, -1), x[:, 0] - x[:, -1]

    general = tf.function(compute, [tf.TensorSpec([None, None])])
    for shape in [(2, 9), (64, 2), (101, 3), (48, 4)]:
        x = numbers.standard_normal(shape, np.float32)
        for actual, any_size, expected in zip(
            tf.function(compute)(x), general(x), compute(x), strict=True
        ):
            close(actual, expected)
            np.testing.assert_array_equal(actual, any_size)


def transcendentals():
    x = np.concatenate([np.linspace(-20, 20, 4001), [0, 1e-30, -88, 88, 1e4]]).astype("float32")
    pairs = {tf.exp: np.exp, tf.tanh: np.tanh, tf.sin: np.sin, tf.math.log: np.log}
    with np.errstate(all="ignore"):
        for ours, reference in pairs.items():
            expected = reference(x.astype("float64")).astype("float32")
            np.testing.assert_allclose(tf.function(ours)(x), expected, rtol=5e-7, atol=1e-37)


def random_programs():
    for seed in range(100, 112):
        x = tf.constant(inputs(seed, 1)[0])
        for actual, expected in zip(tf.function(program(seed))(x), program(seed)(x), strict=True):
            close(actual, expected)


if __name__ == "__main__":
    if sys.argv[1:]:
        guard(sys.argv[1] == "guarded-front")
    for check in (
        products,
        convolutions,
        large_rows_and_columns,
        short_rows,
        transcendentals,
        random_programs,
    ):
        check()
    print(target.host().name, tf.monitoring.compilations.get_cell().value() > 20)
