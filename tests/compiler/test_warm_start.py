"""A second process takes whole segments from the cache, and only those that are right for it."""

import json

import pytest

PROGRAM = """
    import json, sys
    import numpy as np
    import tensorflow as tf

    scale, rows = float(sys.argv[1]), int(sys.argv[2])
    table = np.arange(4000, dtype="float32").reshape(1000, 4) * scale
    weights, steps = tf.Variable(tf.ones([4, 40])), tf.Variable(0)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int32), tf.TensorSpec([], tf.int32)])
    def f(ids, count):
        steps.assign_add(1)
        x = tf.gather(tf.constant(table), ids) @ weights + tf.random.uniform([], seed=1)
        x = tf.strings.to_number(tf.strings.as_string(x[:, 0]))
        items = tf.TensorArray(tf.float32, 0, dynamic_size=True)
        for i in tf.range(count):
            items = items.write(i, tf.reduce_sum(x[x > tf.cast(i, tf.float32)]))
        return items.stack(), x[:-1] if tf.size(ids) > 4 else -x

    found = [[y.numpy().tolist() for y in f(np.arange(n, dtype="int32"), 3)] for n in (2, rows)]
    try:
        f([5, 1234], 1)
    except tf.errors.InvalidArgumentError as error:
        found.append(["1234" in error.message, error.op.type, int(steps)])
    passes = "fusion", "codegen", "specializer", "llvmlite.binding"
    loaded = [name for name in sys.modules if name.endswith(passes)]
    print(json.dumps([found, tf.monitoring.compilations.get_cell().value(), loaded]))
"""


@pytest.fixture
def run(run_script, tmp_path):
    def run(*arguments, folder="cache"):
        env = {"THINFLOW_CACHE_DIR": str(tmp_path / folder), "THINFLOW_VERIFY": ""}
        return json.loads(run_script(PROGRAM, *arguments, env=env).stdout)

    return run


def test_a_warm_start_lowers_nothing_and_damage_costs_only_time(run, tmp_path):
    expected, compilations, _ = run(1, 3)
    assert compilations and expected[-1] == [True, "GatherV2", 3]
    assert run(1, 3) == [expected, 0, []]
    for number, path in enumerate(sorted((tmp_path / "cache").iterdir())):
        if number % 3 == 0:
            path.unlink()
        elif number % 7 == 0:
            path.write_bytes(path.read_bytes()[:-3])
    assert run(1, 3)[0] == expected
    assert run(1, 3) == [expected, 0, []]


def test_other_constants_and_failing_guards_get_code_of_their_own(run):
    run(1, 3)
    for arguments in ((2, 3), (1, 7)):
        assert run(*arguments)[0] == run(*arguments, folder=f"empty{arguments[0]}")[0]
