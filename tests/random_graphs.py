"""Seeded random programs: views, broadcasts, reductions, products and control flow."""

import random

import numpy as np

import thinflow as tf

SIZES = (1, 2, 3, 5, 7, 8, 16, 17, 33, 70)


def _elementwise(pick, x, others):
    y = tf.tanh(tf.reduce_sum(pick.choice(others)) / 100)  # Something to broadcast.
    return pick.choice(
        [
            lambda: tf.tanh(x) + y,
            lambda: tf.sigmoid(x * 2) * x,
            lambda: tf.maximum(x, y) - tf.abs(x) / 3,
            lambda: tf.where(x > 10, y, x * x / (1 + x * x)),
            lambda: tf.cast(tf.cast(x, tf.float64) * 0.5, tf.float32),
        ]
    )()


def _axis(pick, x):
    return pick.randrange(x.shape.rank)


def _along(pick, x, part):
    return x[(slice(None),) * _axis(pick, x) + (part,)]


def _view(pick, x, others):
    rank = x.shape.rank
    parts = slice(1, None), slice(None, -1), slice(None, None, 2), slice(None, None, -1), slice(3)
    return pick.choice(
        [
            lambda: tf.transpose(x, pick.sample(range(rank), rank)),
            lambda: _along(pick, x, pick.choice(parts)),
            lambda: tf.reshape(x, [tf.shape(x)[0], tf.reduce_prod(tf.shape(x)[1:])]),
            lambda: tf.stack([x, -x], _axis(pick, x)) if rank < 4 else x,
            lambda: tf.concat([x, tf.sin(x)], _axis(pick, x)),
            lambda: tf.pad(x, [[pick.randrange(2), pick.randrange(3)] for _ in range(rank)]),
            lambda: tf.gather(tf.pad(x, [[0, 2]] * rank), [1, 0, 1], axis=_axis(pick, x)),
        ]
    )()


def _reduction(pick, x, others):
    axis = _axis(pick, x)
    return pick.choice(
        [
            lambda: x - tf.reduce_sum(x, axis, keepdims=True) / 50,
            lambda: tf.maximum(tf.reduce_max(x, axis, keepdims=x.shape.rank < 3), -2),
            lambda: tf.nn.softmax(x, axis),
            lambda: (x - tf.reduce_sum(x, -1, True) / 9) / (1 + tf.reduce_sum(x * x, -1, True)),
            lambda: tf.tanh(tf.cumsum(x, axis, reverse=pick.random() < 0.5) / 8),
        ]
    )()


def _product(pick, x, others):
    flag = pick.random() < 0.5
    return tf.tanh(tf.matmul(x, tf.cos(x), transpose_a=flag, transpose_b=not flag) / 16)


def _control(pick, x, others):
    if pick.random() < 0.5:
        bound = pick.choice([-1e3, 1e3])
        return tf.cond(tf.reduce_sum(tf.sin(x)) / 1e3 > bound, lambda: x + 1, lambda: tf.sin(x))
    steps = pick.randrange(4)
    step = lambda n, a, b: (n + 1, tf.tanh(a + b), a)  # noqa: E731
    return tf.while_loop(lambda n, a, b: n < steps, step, (0, x, x * 2))[2]


_STEPS = (*[_elementwise] * 2, *[_view] * 3, *[_reduction] * 2, _product, _control)


def program(seed):
    """A function of one tensor of rank 2 or more, and its gradient."""

    def compute(x):
        pick, values = random.Random(seed), [x]
        with tf.GradientTape() as tape:
            tape.watch(x)
            for _ in range(pick.randrange(3, 9)):
                values.append(pick.choice(_STEPS)(pick, pick.choice(values[-2:]), values))
            total = tf.reduce_sum(tf.sin(values[-1]))
        slope = tape.gradient(total, x, unconnected_gradients="zero")
        return values[-1], pick.choice(values), tf.convert_to_tensor(slope)

    return compute


def inputs(seed, count):
    """Arrays of one rank and different shapes, now and then empty."""
    pick, numbers = random.Random(~seed), np.random.default_rng(seed)
    rank = pick.choice([2, 2, 3])
    sizes = [*SIZES[: None if rank == 2 else -2] * 2, 0]
    shapes = [pick.choices(sizes, k=rank) for _ in range(count)]
    return [numbers.standard_normal(shape, np.float32) for shape in shapes]
