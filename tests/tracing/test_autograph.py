"""Control flow on tensors under AutoGraph, against TensorFlow."""

import types

import thinflow
from oracle import program_tests


def on(function, *values):
    """A program that traces `function(tf, x)` and calls it on a tensor of each value."""

    def program(tf):
        traced = tf.function(lambda x: function(tf, x))
        return [traced(tf.constant(value)) for value in values]

    program.__name__ = function.__name__
    return program


def temporaries_may_differ(tf, x):
    if x > 0:
        scratch = tf.ones([2])
        y = tf.reduce_sum(scratch)
    else:
        scratch = "text"
        y = 3.0
    return y


def nests_and_attributes(tf, x):
    box, table = types.SimpleNamespace(total=tf.constant(0)), {"k": x}
    for i in tf.range(x):
        box.total += i
        if i > 1:
            table["k"] = table["k"] * 2
    return box.total, table


def read_by_a_closure(tf, x):
    y = x

    def get():
        return y

    if x > 0:
        y = x + 10
    return get()


def defined_after_a_return(tf, x):
    if x > 0:
        if x > 5:
            return {"v": tf.fill([x], 1)}
        y = x * 2
    else:
        y = -x
    return {"v": tf.fill([y], 2)}


def first_set_in_the_loop(tf, x):
    last = None
    for i in tf.range(x):
        square = i * i
        last = i
    return square, last


def rows(tf, x):
    total = tf.zeros([2], tf.int32)
    for row in x:
        total += row
    for a, b in [(1, 2), (3, 4)]:
        total *= a + b
    return total


def ragged_rows(tf, x):
    total = x
    for row in tf.ragged.constant([[1, 2], [], [3]]):
        total = total * 10 + tf.reduce_sum(row)
    return total


def ranges(tf, x):
    total = 0
    for i in range(x):
        total += i
    for i in range(1, x, 2):
        total += i
    for i in tf.range(x, -3, -2):
        total = total * 2 + i
    return total


def builtins(tf, x):
    y = tf.boolean_mask(x, x > 0)
    numbers = int(x[0]), float(len(y)), len(x), abs(x)
    return numbers


def short_circuits(tf, x):
    items = tf.constant([1, 2])
    return x < 2 and items[x] > 1, x >= 2 or items[x] > 1, not x > 0, 0 < x < 2


def growing(tf, x):
    items = tf.zeros([0], tf.int32)
    while tf.size(items) < x:
        tf.autograph.experimental.set_loop_options(
            shape_invariants=[(items, tf.TensorShape([None]))], maximum_iterations=3
        )
        items = tf.concat([items, [x]], 0)
    return items


def array_in_a_branch(tf, x):
    items = tf.TensorArray(tf.int32, 0, dynamic_size=True)
    for i in tf.range(x):
        if i % 2 == 0:
            items = items.write(items.size(), i)
    return items.stack(), len(items)


def inside_other_control_flow(tf, x):
    def sign(v):
        if v > 0:
            return 1
        return -1

    return tf.map_fn(sign, x), tf.cond(x[0] > 0, lambda: sign(x[1]), lambda: 0)


def gradient_through_jumps(tf, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = x
        for _ in tf.range(5):
            if y > 20:
                break
            y = y * x
    return tape.gradient(y, x)


def one_element_condition(tf, x):
    return 1 if tf.reshape(x, [1, 1]) > 0 else 2


def number_as_condition(tf, x):
    if x:
        x = x + 1
    return x


def vector_as_condition(tf, x):
    if x > 0:
        x = -x
    return x


def set_in_one_branch(tf, x):
    if x > 0:
        y = x
    return y


def returns_in_one_branch(tf, x):
    if x > 0:
        return x


def dtypes_differ(tf, x):
    if x > 0:
        x = 1.0
    return x


def nests_differ(tf, x):
    if x > 0:
        x = x, x
    return x


def none_in_one_branch(tf, x):
    y = None
    if x > 0:
        y = x
    return y


def shape_changes(tf, x):
    for _ in tf.range(3):
        x = tf.concat([x, x], 0)
    return x


def nest_changes(tf, x):
    for _ in tf.range(3):
        x = [x]
    return x


def not_set_before_the_loop(tf, x):
    for i in tf.range(x):
        total = total + i  # noqa: F821
    return total


def tensor_breaks_a_python_loop(tf, x):
    for i in range(3):
        if x > i:
            break
    return x


def condition_becomes_a_tensor(tf, x):
    n = 0
    while n < 3:
        n += x
    return n


def list_grows_in_a_loop(tf, x):
    items = []
    for i in tf.range(x):
        items.append(i)
    return tf.stack(items)


def not_converted(tf, x):
    return tf.autograph.experimental.do_not_convert(number_as_condition)(tf, x > 0)


test_programs = program_tests(
    [
        on(temporaries_may_differ, 1, -1),
        on(nests_and_attributes, 0, 4),
        on(read_by_a_closure, 1, -1),
        on(first_set_in_the_loop, 3),
        on(first_set_in_the_loop, 0),
        on(rows, [[1, 2], [3, 4]]),
        on(rows, 1),
        on(ragged_rows, 1),
        on(ranges, 0, 5),
        on(builtins, [2.5, -1.0, 4.0]),
        on(short_circuits, 0, 1, 5),
        on(array_in_a_branch, 5),
        on(inside_other_control_flow, [1, -2, 3]),
        on(gradient_through_jumps, 1.5, 3.0),
        on(one_element_condition, 1, 0),
        on(number_as_condition, 0, 2),
        on(vector_as_condition, [1, 2]),
        on(set_in_one_branch, 1),
        on(returns_in_one_branch, 1),
        on(dtypes_differ, 1),
        on(nests_differ, 1),
        on(none_in_one_branch, 1),
        on(shape_changes, [1]),
        on(nest_changes, 1),
        on(not_set_before_the_loop, 2),
        on(tensor_breaks_a_python_loop, 1),
        on(condition_becomes_a_tensor, 1),
        on(list_grows_in_a_loop, 2),
        on(not_converted, 1),
    ]
)


def effects_of_a_condition_happen_once_each_turn(tf):
    count = tf.Variable(0)

    @tf.function
    def run():
        turns = 0
        while count.assign_add(1) < 4:
            turns += 1
        return turns

    return run(), count


def a_variable_as_condition(tf):
    training = tf.Variable(True)

    @tf.function
    def run():
        return 1 if training else 2

    return run(), training.assign(False) and None, run()


def methods_of_modules(tf):
    class Clip(tf.Module):
        @tf.Module.with_name_scope
        def __call__(self, x):
            if x > 1:
                x = 1
            return x

    return tf.function(Clip())(tf.constant(3))


def datasets(tf):
    @tf.function
    def run(data):
        total = tf.constant(0, tf.int64)
        for index, (a, b) in enumerate(zip(data, data)):  # noqa: B905
            if index == 4:
                break
            total += a * b
        last = total
        for last in data:
            total += last
        iterator = iter(data)
        return total, last, next(iterator), next(iterator), len(data)

    return run(tf.data.Dataset.range(6))


test_state = program_tests(
    [
        effects_of_a_condition_happen_once_each_turn,
        a_variable_as_condition,
        methods_of_modules,
        datasets,
    ]
)


def test_a_branch_that_has_returned_need_not_set_a_variable():
    results = on(defined_after_a_return, 6, 1, -1)(thinflow)
    assert [result["v"].numpy().tolist() for result in results] == [[1] * 6, [2, 2], [2]]


def test_loop_options():
    assert [x.numpy().tolist() for x in on(growing, 2, 5)(thinflow)] == [[2, 2], [5, 5, 5]]


def test_builtins_that_order_tensors():
    def ordered(tf, x):
        return max(x), min(x[0], x[1]), sorted(x), sorted(x, key=lambda v: -v)

    (results,) = on(ordered, [2, -1, 4])(thinflow)
    assert [x.numpy().tolist() for x in results] == [4, -1, [-1, 2, 4], [4, 2, -1]]
