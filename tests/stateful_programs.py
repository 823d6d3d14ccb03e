"""Seeded random programs with state that outlives a call, each run compiled and eagerly.

All numbers are small whole ones, so the two have to agree exactly. For a long run:

    python tests/stateful_programs.py FIRST_SEED PROGRAMS CALLS [DEVICE]
"""

import contextlib
import random
import sys
from typing import NamedTuple

import numpy as np

import thinflow as tf

ROWS, WIDTH = 80, 4
MATRIX = tf.TensorShape([None, WIDTH])


class State:
    def __init__(self, seed):
        numbers = np.random.default_rng(seed)

        def variable(*shape, dtype="float32", **options):
            return tf.Variable(numbers.integers(5, size=shape).astype(dtype), **options)

        self.tables = [variable(ROWS, WIDTH), variable(ROWS, WIDTH)]
        self.halves = variable(ROWS, WIDTH, dtype="float16")
        self.weights = [variable(WIDTH, WIDTH), variable(WIDTH, WIDTH)]
        self.growing = variable(2, WIDTH, shape=MATRIX)
        self.count = variable(dtype="int32")
        self.lookup = tf.lookup.experimental.MutableHashTable(tf.int32, tf.float32, 1.0)
        self.generator = tf.random.Generator.from_seed(seed)
        self.iterator = iter(tf.data.Dataset.range(30, output_type=tf.int32))
        self.log = []

    def variables(self):
        return [*self.tables, self.halves, *self.weights, self.growing, self.count]

    def snapshot(self):
        keys, values = self.lookup.export()
        entries = sorted(zip(keys.numpy().tolist(), values.numpy().tolist(), strict=True))
        arrays = [x.numpy() for x in (*self.variables(), self.generator.state)]
        return [*arrays, np.array(entries), np.array(self.log)]


class Given(NamedTuple):
    """The arguments of a call. `table` is one of the state's own, so it is an alias."""

    state: State
    ids: object
    steps: object
    table: object


class Values(NamedTuple):
    """What statements pass on. Whatever may fail adds to `total`, or a function would prune it."""

    rows: object
    other: object
    square: object
    whole: object
    number: object
    total: object


INVARIANTS = Values(MATRIX, MATRIX, *map(tf.TensorShape, ([WIDTH, WIDTH], [ROWS, WIDTH], [], [])))


def small(x):
    return tf.math.floormod(x, 7)


def digest(x):
    return small(tf.cast(tf.reduce_sum(tf.cast(x, tf.float32)), tf.int32))


def noting(v, x):
    return v._replace(total=v.total + digest(x))


def updates_for(g, v):
    return (
        tf.fill([tf.size(g.ids), WIDTH], 1.0) * v.square[0] + tf.cast(g.ids % 3, "float32")[:, None]
    )


def a_table(pick):
    choice = pick.randrange(3)
    return lambda g: g.table if choice == 2 else g.state.tables[choice]


def arithmetic(pick, depth):
    which, kind = pick.randrange(2), pick.randrange(8)
    table = a_table(pick)

    def run(g, v):
        weights = g.state.weights[which]
        return [
            lambda: v._replace(rows=small(v.rows @ weights)),
            lambda: v._replace(square=small(v.square @ weights + 1)),
            lambda: v._replace(square=weights.read_value()),
            lambda: v._replace(whole=table(g).read_value()),
            lambda: v._replace(square=small(v.square + tf.reduce_sum(v.whole, 0))),
            lambda: v._replace(number=small(v.number + g.state.count + digest(v.rows))),
            lambda: v._replace(square=small(v.whole[3 : 3 + WIDTH] + tf.transpose(v.square))),
            lambda: v._replace(rows=small(v.rows + tf.reduce_sum(g.state.growing, 0))),
        ][kind]()

    return run


def assignment(pick, depth):
    which, kind = pick.randrange(2), pick.randrange(9)
    table = a_table(pick)

    def run(g, v):
        weights, other = g.state.weights[which], g.state.weights[1 - which]
        if kind == 0:
            old = weights.read_value()
            weights.assign(other)
            other.assign(old)
        elif kind == 1:
            return v._replace(square=small(weights.assign(small(weights + v.square)) + 1))
        else:
            [
                lambda: weights.assign(v.square),
                lambda: weights.assign(small(weights @ other + 1)),
                lambda: weights.assign(tf.transpose(weights)),
                lambda: g.state.count.assign_add(v.number % 2 + 1),
                lambda: table(g).assign(v.whole),
                lambda: table(g).assign(small(table(g) + v.square[1])),
                lambda: table(g).assign(tf.concat([table(g)[1:], v.square[:1]], 0)),
            ][kind - 2]()
        return v

    return run


def sparse(pick, depth):
    kind, table = pick.randrange(9), a_table(pick)

    def run(g, v):
        target, updates = table(g), updates_for(g, v)
        if kind < 3:
            rows = tf.gather([target, v.whole, g.state.halves][kind], g.ids)
            return noting(v, rows)._replace(
                square=small(v.square + tf.cast(digest(rows), "float32"))
            )
        [
            lambda: target.scatter_add(tf.IndexedSlices(updates, g.ids)),
            lambda: target.scatter_max(
                tf.IndexedSlices(small(tf.gather(target, g.ids) + 2), g.ids)
            ),
            lambda: target.scatter_nd_sub(g.ids[:, None], updates),
            lambda: target[v.number].assign(v.square[2]),
            lambda: target.assign(tf.tensor_scatter_nd_update(target, [[v.number]], v.square[:1])),
            lambda: g.state.halves.scatter_min(
                tf.IndexedSlices(tf.cast(updates, "float16"), g.ids)
            ),
        ][kind - 3]()
        return v

    return run


def other_state(pick, depth):
    kind = pick.randrange(5)

    def run(g, v):
        state = g.state
        if kind == 0:
            state.lookup.insert([v.number], [tf.cast(v.total % 5, tf.float32)])
        elif kind == 1:
            return v._replace(number=digest(state.lookup.lookup(g.ids % 7)))
        elif kind == 2:
            return v._replace(number=state.generator.uniform([], 0, 7, tf.int32))
        elif kind == 3:
            return v._replace(number=next(state.iterator) % 7)
        else:
            tf.numpy_function(lambda x: state.log.append(int(x)), [v.number + state.count], [])
        return v

    return run


def failing(pick, depth):
    kind, bad = pick.randrange(5), pick.randrange(7)

    def run(g, v):
        gap = (v.number + g.steps + g.state.count) % 11 - bad
        if kind == 0:
            tf.debugging.Assert(gap != 0, [gap])
            return v
        return noting(
            v,
            [
                lambda: 7 // gap,
                lambda: tf.gather(v.square, tf.where(gap == 0, 9, 1)),
                lambda: tf.strings.to_number(tf.where(gap == 0, "none", "3")),
                lambda: tf.cond(gap == 0, lambda: v.rows + v.other, lambda: v.rows),
            ][kind - 1](),
        )

    return run


def on_host(pick, depth):
    def run(g, v):
        return v._replace(square=tf.strings.to_number(tf.strings.as_string(v.square)))

    return run


def resizing(pick, depth):
    kind, table = pick.randrange(9), a_table(pick)

    def run(g, v):
        growing = g.state.growing
        if kind == 0:
            growing.assign(tf.concat([growing, v.rows], 0)[-9:])
        elif kind == 1:
            growing.assign(tf.fill([v.number % 3, WIDTH], 2.0))
        elif kind == 2:
            growing.scatter_add(tf.IndexedSlices(v.square[:1], [v.number % 2]))
        else:
            rows = [
                lambda: tf.boolean_mask(v.rows, v.rows[:, 0] > 2),
                lambda: tf.gather(table(g), tf.unique(g.ids).y),
                lambda: growing.read_value(),
                lambda: v.whole[: v.number % 4],
                lambda: v.other,
                lambda: tf.gather(growing, tf.range(g.steps % 3)),
            ][kind - 3]()
            return noting(v, rows)._replace(rows=rows, other=v.rows)
        return v

    return run


def branch(pick, depth):
    kind = pick.randrange(3)
    sides = [block(pick, depth + 1) for _ in range(3 if kind == 2 else 2)]

    def run(g, v):
        calls = [lambda side=side: side(g, v) for side in sides]
        if kind == 2:
            return tf.switch_case(v.number % 3, calls)
        return tf.cond((v.number if kind else g.steps) % 2 == 0, *calls)

    return run


def loop(pick, depth):
    body, kind = block(pick, depth + 1), pick.randrange(3)

    def run(g, v):
        def goes_on(turn, v):
            return [turn < 2, turn < g.steps % 4, (turn < 3) & (v.number != 2)][kind]

        def turn(count, v):
            return count + 1, body(g, v)

        return tf.while_loop(goes_on, turn, (0, v), (tf.TensorShape([]), INVARIANTS))[1]

    return run


def collecting(pick, depth):
    """A loop that fills a list, by turns or only sometimes, and with gaps."""
    body, kind, limit = (
        block(pick, depth + 2),
        pick.randrange(4),
        pick.choice([None, 30, 2**31 - 1]),
    )
    counted = pick.random() < 0.4

    def run(g, v):
        def turn(count, used, items, v):
            v = body(g, v)
            row = v.square[count % WIDTH]
            if kind == 3:
                written = lambda: (used + 1, items.write(used, row))  # noqa: E731
                return count + 1, *tf.cond(v.number % 2 == 0, written, lambda: (used, items)), v
            return count + 1, used, items.write([count, 2 * count, items.size()][kind], row), v

        def goes_on(count, used, items, v):
            return count < 3 * g.steps if counted else count * count < 9 * g.steps + v.number % 2

        items = tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[WIDTH])
        scalar, anything = tf.TensorShape([]), tf.TensorShape(None)
        *_, items, v = tf.while_loop(
            goes_on,
            turn,
            (0, 0, items, v),
            (scalar, scalar, anything, INVARIANTS),
            maximum_iterations=limit,
        )
        rows = items.stack()
        return noting(v, rows)._replace(rows=rows[-5:])

    return run


def gradient(pick, depth):
    limit, which = pick.choice([None, 5, 2**31 - 1]), pick.randrange(2)

    def run(g, v):
        weights = g.state.weights[which]
        with tf.GradientTape() as tape:
            _, x = tf.while_loop(
                lambda turn, x: turn * turn < g.steps + v.number % 2,
                lambda turn, x: (turn + 1, x * weights + 1),
                (0, v.square),
                maximum_iterations=limit,
            )
        slope = tape.gradient(x, weights, unconnected_gradients="zero")
        weights.assign(small(weights - slope))
        return v

    return run


_SIMPLE = [*[arithmetic, assignment, sparse] * 4, *[other_state, failing] * 2, on_host]
_NESTING = [branch, branch, loop, loop, collecting, gradient]


def block(pick, depth):
    kinds = _SIMPLE + [resizing] * (4 if depth == 0 else 1) + _NESTING * (depth < 2)
    if depth and pick.random() < 0.6:  # Most bodies should compile whole.
        kinds = [kind for kind in kinds if kind not in (other_state, on_host, resizing)]
    statements = [
        pick.choice(kinds)(pick, depth) for _ in range(pick.randint(1, 3 if depth else 9))
    ]

    def run(g, v):
        for statement in statements:
            v = statement(g, v)
        return v

    return run


def function_of(seed, state):
    pick = random.Random(seed)
    body, kept = block(pick, 0), pick.sample(range(5), pick.randrange(4))

    def run(rows, ids, steps, table):
        whole = tf.zeros([ROWS, WIDTH]) + tf.cast(steps, tf.float32)
        start = Values(rows, rows[:2], tf.eye(WIDTH), whole, steps % 7, tf.constant(0))
        v = body(Given(state, ids, steps, table), start)
        return [v.total, *(v[number] for number in kept)]

    return run


def compiled(function, state):
    specs = tf.TensorSpec(MATRIX), tf.TensorSpec([None], tf.int32), tf.TensorSpec([], tf.int32)
    return tf.function(function, autograph=False).get_concrete_function(*specs, state.tables[0])


def outcome(function, *arguments):
    try:
        results = function(*arguments)
        tf.execution.async_wait()
        return results
    except (tf.errors.OutOfRangeError, StopIteration):
        return "the end"
    except tf.errors.OpError as error:
        return type(error).__name__


def agree(a, b):
    if isinstance(a, str) or isinstance(b, str):
        return type(a) is type(b) and a == b
    return all(map(np.array_equal, a, b))


def check_program(seed, calls, device=None):
    """Two functions share one state. Results that are kept must not change later either."""
    pick, numbers = random.Random(~seed), np.random.default_rng(seed)
    eager, staged, held = State(seed), State(seed), []
    pairs = [
        (function_of(own, eager), compiled(function_of(own, staged), staged))
        for own in (2 * seed, 2 * seed + 1)
    ]
    sizes = [0, 1, 2, 3, 5, 6] if device is None else [pick.randrange(2), 3]
    for call in range(calls):
        ids = numbers.integers(ROWS, size=pick.choice(sizes), dtype=np.int32)
        ids[:1] += ROWS * (pick.random() < 0.08)
        rows = numbers.integers(7, size=(pick.choice(sizes), WIDTH)).astype(np.float32)
        arguments = list(map(tf.constant, (rows, ids, pick.randrange(6))))
        (plain, function), table = pick.choice(pairs), pick.randrange(2)
        expected = outcome(plain, *arguments, eager.tables[table])
        with tf.device(device) if device else contextlib.nullcontext():
            actual = outcome(function, *arguments, staged.tables[table])
        where = f"seed {seed}, call {call}"
        assert agree(actual, expected), f"{where}: {actual}, not {expected}"
        for number, pair in enumerate(zip(staged.snapshot(), eager.snapshot(), strict=True)):
            assert np.array_equal(*pair), f"{where}: part {number} of the state, after {expected}"
        assert all(agree(*pair) for pair in held), f"{where}: an earlier value has changed"
        chosen, action = pick.randrange(len(eager.variables())), pick.random()
        held = held[-pick.randrange(3) or len(held) :]
        if action < 0.15:
            held.append((actual, expected))
        elif action < 0.25:
            held.append(tuple([x.variables()[chosen].read_value()] for x in (staged, eager)))
        elif action < 0.45:
            for state in (staged, eager):
                for variable in state.variables()[chosen], *state.tables:
                    variable.assign(small(variable + 1))


if __name__ == "__main__":
    first, programs, calls = map(int, sys.argv[1:4])
    failures = 0
    for seed in range(first, first + programs):
        try:
            check_program(seed, calls, *sys.argv[4:])
        except Exception as error:
            failures += 1
            print(f"seed {seed}: {type(error).__name__}: {str(error)[:300]}", flush=True)
    print(f"{programs * calls} calls: {programs - failures} programs passed, {failures} failed")
    sys.exit(bool(failures))
