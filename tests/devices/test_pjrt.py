"""Functions, variables and Keras on PJRT's CPU client, which stands in for a GPU."""

import collections
import json
import re

import numpy as np
import pytest

import thinflow as tf
from oracle import floats
from thinflow.compiler.stablehlo.module import Module
from thinflow.runtime.backends.pjrt.client import Client

XLA = "XLA_CPU:0"


def counts():
    names = (
        "pjrt_calls",
        "pjrt_compilations",
        "compilations",
        "host_steps",
        "pjrt_waits",
        "pjrt_transfers",
    )
    return collections.Counter({n: getattr(tf.monitoring, n).get_cell().value() for n in names})


@pytest.fixture
def copies(monkeypatch):
    """The number of elements in each copy to or from the device."""
    sizes = []
    for name in ("put", "get"):

        def copy(self, value, original=getattr(Client, name)):  # noqa: B008
            sizes.append(value.size)
            return original(self, value)

        monkeypatch.setattr(Client, name, copy)
    return sizes


def address(tensor):
    return tensor.resident.buffer().unsafe_buffer_pointer()


def test_a_training_step_is_one_call_and_nothing_leaves_the_device(copies):
    with tf.device(XLA):
        x, w = tf.constant(floats(64, 64)), tf.Variable(floats(64, 64))

        @tf.function
        def step(x):
            with tf.GradientTape() as tape:
                y = tf.tanh(x @ w)
                loss = tf.reduce_mean(y * y)
            w.assign_sub(tape.gradient(loss, w))
            return y

        y = step(x)
        before, place = counts(), address(w.value())
        copies.clear()
        y = step(step(y))
        assert counts() - before == {"pjrt_calls": 2}
        assert address(w.value()) == place, "An update has to reuse the variable's buffer."
        tf.reduce_sum(tf.square(y) @ w)
    assert copies == []


def test_an_update_spares_what_still_refers_to_the_old_value():
    with tf.device(XLA):
        v = tf.Variable(tf.zeros([5000]) + 1)
        grow = tf.function(lambda: [v.value(), v.assign_add(tf.ones([5000]))][0])
        read, returned = v.value(), grow()
        exported = np.from_dlpack(v.value())
        grow()
    assert [each[0] for each in (read, returned, exported, v)] == [1, 1, 2, 3]


def test_a_variable_follows_its_users_between_devices():
    v = tf.Variable(np.ones(5000, np.float32))
    double = tf.function(lambda: v.assign(v * 2))
    for name in (XLA, "CPU:0", "CPU:0", XLA, XLA, "CPU:0"):
        with tf.device(name):
            double()
    assert set(v.numpy()) == {64}


def test_a_failed_check_names_the_op_and_stops_the_update():
    with tf.device(XLA):
        v = tf.Variable([1.0, 2.0])
        step = tf.function(lambda i: v.assign(v + tf.gather(v, i)))
        with pytest.raises(tf.errors.InvalidArgumentError, match="(?s)7.*test_pjrt.py"):
            step(tf.constant(7)).numpy()
        assert step(tf.constant(0)).numpy().tolist() == [2, 3]


def test_a_check_stays_on_the_device_until_something_is_read():
    with tf.device(XLA):
        table, steps = tf.Variable(tf.zeros([2000])), tf.Variable(0)
        count = tf.function(lambda: steps.assign_add(1, read_value=False))

        @tf.function
        def step(i):
            count()
            table.scatter_nd_add([[i]], [1.0])
            return table * 2

        good, bad = tf.constant(3), tf.constant(2000)
        first = step(good)
        step(bad), count()
        with pytest.raises(tf.errors.InvalidArgumentError, match="ResourceScatterNdAdd"):
            tf.execution.async_wait()
        before = counts()
        results = [step(good), step(bad), count(), step(good)]
        assert counts() - before == {"pjrt_calls": 4}
        assert first.numpy()[3] == 2 and results[0].numpy()[3] == 4
        for _ in range(2):
            with pytest.raises(tf.errors.InvalidArgumentError, match="(?s)2000.*test_pjrt.py"):
                results[3].numpy()
        assert (steps.numpy(), table.numpy()[3]) == (4, 2)
        with pytest.raises(tf.errors.InvalidArgumentError):
            tf.function(tf.negative)(results[1])
        assert step(good).numpy()[3] == 6


def test_an_assertion_and_a_later_effect_on_the_host_wait():
    seen = []

    @tf.function
    def logged(x, i):
        y = tf.gather(x, i)
        tf.numpy_function(lambda: seen.append(None), [], [])
        return y

    with tf.device(XLA):
        for call in (logged, tf.function(lambda x, i: tf.debugging.assert_less(i, 2))):
            with pytest.raises(tf.errors.InvalidArgumentError):
                call(tf.ones([2]), tf.constant(5))
    assert not seen


def test_small_eager_ops_compile_nothing_until_one_keeps_fetching():
    with tf.device(XLA):
        before = counts()
        totals = [float(tf.reduce_sum(tf.ones([n, 3]) * 2)) for n in range(1, 30)]
        assert totals == list(range(6, 180, 6)) and not counts() - before
        make = tf.function(lambda x: x + 1)
        x = make(tf.ones([5]))
        for _ in range(210):
            x = make(tf.sinh(x) * 0)
        before = counts()
        x = make(tf.sinh(x) * 0)
    assert (counts() - before)["pjrt_waits"] == 0 and x.numpy().tolist() == [1] * 5


def test_a_second_process_takes_its_executables_from_the_cache(run_script, tmp_path):
    source = """
        import tensorflow as tf

        result = tf.function(lambda x: x @ x)(tf.ones([3, 3]))
        print(int(result[0, 0]), tf.monitoring.pjrt_compilations.get_cell().value())
    """
    env = {"THINFLOW_DEVICE": XLA, "THINFLOW_CACHE_DIR": str(tmp_path / "cache")}
    assert [run_script(source, env=env).stdout for _ in range(2)] == ["3 1\n", "3 0\n"]


def test_a_keras_step_is_one_call_that_moves_only_its_batch_and_its_logs(run_script):
    source = """
        import json, threading
        import numpy as np
        import tensorflow as tf
        from thinflow.runtime.backends.pjrt.client import Client

        kinds = tf.keras.layers
        layers = [kinds.Embedding(50, 8), kinds.Flatten(), kinds.Dense(3)]
        model = tf.keras.Sequential([tf.keras.Input([4], dtype="int32"), *layers])
        model.compile("adam", tf.keras.losses.SparseCategoricalCrossentropy(True))
        x = np.random.default_rng(0).integers(50, size=[320, 4], dtype="int32")
        data = tf.data.Dataset.from_tensor_slices((x, x[:, 0] % 3)).batch(8).prefetch(2)
        model.fit(data, verbose=0)
        names, found, put, main = ("pjrt_calls", "pjrt_transfers", "pjrt_waits"), [], Client.put, []
        Client.put = lambda *a: main.append(threading.current_thread().name) or put(*a)
        for steps in (10, 30):
            before = [getattr(tf.monitoring, name).get_cell().value() for name in names]
            model.fit(data.take(steps).prefetch(2), verbose=0)
            after = [getattr(tf.monitoring, name).get_cell().value() for name in names]
            found.append(np.subtract(after, before))
        for _ in range(3):
            before = [getattr(tf.monitoring, name).get_cell().value() for name in names]
            model.train_on_batch(x[:8], x[:8, 0] % 3)
            after = [getattr(tf.monitoring, name).get_cell().value() for name in names]
        found = [(found[1] - found[0]) / 20, np.subtract(after, before)]
        print(json.dumps([*(each.tolist() for each in found), main.count("thinflow-prefetch")]))
    """
    per_step, alone, ahead = json.loads(run_script(source, env={"THINFLOW_DEVICE": XLA}).stdout)
    # Two arrays go in and the loss comes out. The host asks for that, and for the checks' status.
    assert per_step == [1, 3, 2] and ahead == 80
    # `train_on_batch` also resets the two variables of its metric.
    assert alone == [1, 5, 2]


def strings_between(x):
    return tf.strings.to_number(tf.strings.as_string(x * 2, precision=7)) + 1


def shapes_from_data(x):
    return tf.cumsum(tf.boolean_mask(x, x > 0) * 2)


def linear_algebra(x):
    return tf.linalg.cholesky(x @ tf.transpose(x) + tf.eye(4)) * 2


def branches_and_lists(x):
    rows = tf.TensorArray(tf.float32, 4)
    for i in tf.range(4):
        rows = rows.write(i, x[i] * 2 if tf.reduce_sum(x[i]) > 0 else tf.exp(x[i]))
    return rows.stack()


def gradient_of_a_loop(x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.scan(lambda state, row: tf.tanh(state * row + row), x)
    return tape.gradient(y, x)


def a_loop_with_a_host_step(x):
    for _ in tf.range(3):
        x = tf.ensure_shape(tf.numpy_function(np.sort, [tf.sin(x)], tf.float32), x.shape) * 2
    return x


def seeded_noise(x):
    return x + tf.random.stateless_normal(x.shape, [1, 2]) + tf.random.uniform(x.shape, seed=3)


@pytest.mark.parametrize(
    ("program", "on_host"),
    [
        (strings_between, True),
        (shapes_from_data, True),
        (linear_algebra, False),
        (a_loop_with_a_host_step, True),
        (branches_and_lists, False),
        (gradient_of_a_loop, False),
        (seeded_noise, False),
    ],
)
def test_a_function_gives_what_it_gives_on_the_cpu(program, on_host):
    x = tf.constant(floats(4, 3))
    expected, before = tf.function(program)(x), counts()
    with tf.device(XLA):
        result = tf.function(program)(x)
    used = counts() - before
    assert used["pjrt_calls"] and not used["compilations"] and bool(used["host_steps"]) == on_host
    assert result.device.endswith(XLA)
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-6)


def test_a_shape_compiles_once_and_the_cache_is_bounded(monkeypatch, tmp_path):
    monkeypatch.setenv("THINFLOW_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("thinflow.runtime.staging.variants.MOST_VARIANTS", 3)
    f = tf.function(lambda x: tf.reduce_sum(x * 17), input_signature=[tf.TensorSpec([None])])
    before = counts()
    with tf.device(XLA):
        totals = [f(np.ones(n, np.float32)).numpy() for n in (1, 2, 1, 2, 3, 4, 5)]
    assert totals == [17, 34, 17, 34, 51, 68, 85]
    assert (counts() - before)["pjrt_compilations"] == 5
    (executable,) = f.get_concrete_function().graph.executables.values()
    assert len(executable.stages[0].variants.all) == 3


def test_a_model_saved_on_the_device_loads_on_either(tmp_path):
    with tf.device(XLA):
        module = tf.Module()
        module.w = tf.Variable(tf.ones([2000]))
        module.w.assign(module.w * 2)
        module.f = tf.function(
            lambda x: tf.reduce_sum(x * module.w), input_signature=[tf.TensorSpec([])]
        )
        tf.saved_model.save(module, tmp_path)
    for name in (XLA, "CPU:0"):
        with tf.device(name):
            result = tf.saved_model.load(tmp_path).f(3.0)
        assert result == 12000 and result.device.endswith(name)


FIT = """
    import json
    import numpy as np
    import tensorflow as tf
    from tensorflow.keras import layers

    tf.keras.utils.set_random_seed(0)
    x = np.random.default_rng(0).normal(size=[32, 6, 6, 1]).astype("float32")
    y = (x.mean((1, 2, 3)) > 0).astype("int32")
    hidden = [layers.Conv2D(4, 3, use_bias=False), layers.BatchNormalization(), layers.ReLU()]
    ends = [layers.MaxPooling2D(), layers.Flatten(), layers.Dense(2, "softmax")]
    model = tf.keras.Sequential([tf.keras.Input([6, 6, 1]), *hidden, *ends])
    model.compile(tf.keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy")
    losses = model.fit(x, y, batch_size=8, epochs=3, shuffle=False, verbose=0).history["loss"]
    counters = tf.monitoring.pjrt_calls, tf.monitoring.compilations
    counts = [counter.get_cell().value() for counter in counters]
    print(json.dumps([losses, model.weights[0].value.device, *counts]))
"""


def test_keras_fits_on_the_device_that_the_environment_names(run_script):
    expected, _, pjrt_calls, _ = json.loads(run_script(FIT).stdout)
    assert pjrt_calls == 0
    done = run_script(FIT, env={"THINFLOW_DEVICE": XLA})
    losses, device, pjrt_calls, compiled_for_the_cpu = json.loads(done.stdout)
    assert device.endswith(XLA) and pjrt_calls >= 12
    assert compiled_for_the_cpu <= 1, "Only the input pipeline runs on the host."
    assert losses[-1] < losses[0]
    np.testing.assert_allclose(losses, expected, rtol=1e-4)


def test_a_default_device_that_does_not_exist_is_an_error(run_script):
    source = "import tensorflow as tf; tf.ones([1]) + 1"
    done = run_script(source, env={"THINFLOW_DEVICE": "GPU:9"}, check=False)
    assert done.returncode and "THINFLOW_DEVICE is 'GPU:9'" in done.stderr


def test_a_vendors_plugin_makes_the_gpu_the_default(run_script, tmp_path):
    (tmp_path / "jax_plugins").mkdir()
    source = """
        import concurrent.futures
        import jax
        import tensorflow as tf

        devices = jax.local_devices(backend="cpu")
        jax.local_devices = lambda backend: devices  # So that the CPU client answers for "gpu".
        (gpu,) = tf.config.list_physical_devices("GPU")
        tf.config.experimental.set_memory_growth(gpu, True)
        assert tf.test.gpu_device_name() == "/device:GPU:0"
        where = lambda: tf.function(tf.sin)(tf.Variable(1.0)).device[-5:]
        assert where() == concurrent.futures.ThreadPoolExecutor().submit(where).result() == "GPU:0"
        assert tf.distribute.MirroredStrategy().extended.worker_devices[0].endswith("GPU:0")
        with tf.device("CPU:0"):
            assert where() == "CPU:0"
        tf.config.set_visible_devices([], "GPU")
        assert where() == "CPU:0"
        tf.config.set_visible_devices(gpu, "GPU")
        assert where() == "GPU:0"
    """
    run_script(source, env={"PYTHONPATH": str(tmp_path)})


def test_the_cpu_path_never_loads_jax(run_script):
    run_script("""
        import sys
        import tensorflow as tf

        tf.config.list_physical_devices()
        with tf.device("GPU:0"):
            tf.function(tf.sin)(1.0)
        assert "jax" not in sys.modules
    """)


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16])
def test_products_and_convolutions_of_a_mixed_step_stay_in_16_bits(dtype, texts):
    shapes = (3, 3, 4, 8), (3, 3, 8, 2), (3, 3, 4, 8), (8, 5)
    weights, x = [tf.constant(floats(*shape)) for shape in shapes], floats(2, 9, 9, 4)

    def step(x, weights):
        with tf.GradientTape() as tape:
            tape.watch(weights)
            plain, depthwise, grouped, dense = (tf.cast(w / 4, dtype) for w in weights)
            y = tf.nn.conv2d(tf.cast(x, dtype), plain, 2, "SAME")
            y = tf.nn.conv2d(
                tf.nn.depthwise_conv2d(y, depthwise, [1] * 4, "SAME"),
                grouped[..., :4, :],
                1,
                "SAME",
            )
            loss = tf.reduce_sum(tf.cast(tf.einsum("bhwc,cd->bhwd", y, dense), tf.float32) ** 2)
        return tape.gradient(loss, weights)

    with tf.device(XLA):
        found = tf.function(step)(x, weights)
    lines = [line for text in texts for line in text.splitlines()]
    products = [line for line in lines if "dot_general" in line or "convolution" in line]
    assert len(products) == 11 and not any("f32" in line for line in products)
    for ours, expected in zip(found, tf.function(step)(x, weights), strict=True):
        np.testing.assert_allclose(ours, expected, atol=0.02 * np.abs(expected).max())


@pytest.fixture
def texts(monkeypatch):
    """The StableHLO of each program that is made."""
    found, build = [], Module.__init__
    monkeypatch.setattr(Module, "__init__", lambda m, *a: build(m, *a) or found.append(m.text))
    return found


def optimised(text):
    from thinflow.runtime.devices.inventory import find_device

    return find_device(XLA).client.compile(text).hlo_modules()[0].to_string()


@pytest.mark.parametrize("in_a_branch", [False, True])
def test_guarded_updates_copy_no_variable(in_a_branch, texts):
    with tf.device(XLA):
        w, m, v = (tf.Variable(floats(40, 50) ** 2) for _ in range(3))

        @tf.function
        def step(rows):
            gradient = tf.gather(tf.ones([40, 50]), rows) @ tf.ones([50, 50])
            if not in_a_branch or rows[0] == 0:
                m.assign_add((gradient - m) * 0.1)
                v.assign_add((gradient**2 - v) * 0.1)
                w.assign_sub(m / tf.sqrt(v))

        before = m.numpy()
        step(tf.range(40)), step(tf.range(40)[::-1])
        expected = 50 + (before - 50) * (0.9 if in_a_branch else 0.81)
        np.testing.assert_allclose(m, expected, rtol=1e-5)
    assert not re.search(r"f32\[40,50\]\S* copy\(", optimised(max(texts, key=len)))


@pytest.mark.parametrize("counted", [True, False])
def test_a_failure_in_a_loop_or_before_a_branch_stops_the_updates(counted, texts):
    with tf.device(XLA):
        total, other = tf.Variable(0.0), tf.Variable(0.0)

        @tf.function
        def step(indices, wanted):
            for i in tf.range(4 if counted else tf.reduce_sum(indices * 0 + 1)):
                total.assign_add(tf.gather([1.0, 2.0], indices[i]))
            if wanted:
                other.assign_add(1.0)
            if wanted:
                pass
            else:
                other.assign_add(10.0)

        for wanted in map(tf.constant, (True, False)):
            step(tf.constant([0, 1, 1, 0]), wanted)
            step(tf.constant([1, 0, 5, 1]), wanted)
            step(tf.constant([0, 0, 0, 0]), wanted)
            with pytest.raises(tf.errors.InvalidArgumentError, match="5"):
                total.numpy()
    assert (total.numpy(), other.numpy()) == (18, 11)
    (text,) = [each for each in texts if "while" in each]
    # Without a known count, a GPU's host has to fetch the condition in every turn.
    assert ('"known_trip_count":{"n":"4"}' in optimised(text)) == counted


def test_an_eager_assignment_is_no_call_unless_a_check_may_fail():
    with tf.device(XLA):
        v, given = tf.Variable(tf.zeros([2000])), tf.ones([2000]) * 2
        grow = tf.function(lambda i: v.assign_add(tf.gather([given], i), read_value=False))
        before = counts()
        v.assign(given, read_value=False)
        assert not counts() - before
        grow(tf.constant(0)), grow(tf.constant(1))
        v.assign(given, read_value=False)
        with pytest.raises(tf.errors.InvalidArgumentError):
            v.numpy()
        assert (v.numpy()[0], given.numpy()[0]) == (4, 2)


def test_an_array_may_change_once_a_call_has_returned():
    slow = tf.function(lambda x: tf.reduce_sum(tf.linalg.matrix_transpose(x) @ x) * 0 + x)
    with tf.device(XLA):
        for size in (4, 256):
            array, results = np.zeros((size, size), np.float32), []
            for number in range(8):
                array[:] = number
                results.append(slow(array))
            assert [each.numpy().max() for each in results] == list(range(8))


def test_syncing_waits_for_work_that_has_no_check():
    with tf.device(XLA):
        result = tf.function(lambda x: x @ x @ x)(tf.ones([600, 600]))
    tf.test.experimental.sync_devices()
    assert result.resident.buffer().is_ready()


def test_determinism_is_asked_of_xla(monkeypatch):
    from thinflow.runtime.backends.pjrt import executables

    monkeypatch.setattr("thinflow.core.settings.Settings.op_determinism", True)
    with tf.device(XLA):
        assert tf.function(lambda x: x * 41)(tf.ones([])) == 41
    assert ("xla_gpu_deterministic_ops", True) in executables._flags()


def test_a_session_runs_where_its_nodes_say_unless_the_config_hides_that():
    for config, calls in ((None, 1), (tf.compat.v1.ConfigProto(device_count={"XLA_CPU": 0}), 0)):
        with tf.Graph().as_default(), tf.device(XLA):
            index, v = tf.compat.v1.placeholder(tf.int32, []), tf.Variable([1.0, 2.0])
            update = v.assign(v * tf.gather(v, index), read_value=False)
            with tf.compat.v1.Session(config=config) as session:
                session.run(v.initializer)
                before = counts()
                session.run(update, {index: 1})
                assert (counts() - before)["pjrt_calls"] == calls
                with pytest.raises(tf.errors.InvalidArgumentError):
                    session.run(update, {index: 2})
                assert session.run(v).tolist() == [2, 4]


def test_recurrent_layers_and_the_build_agree_with_a_gpu(run_script, tmp_path):
    """With a GPU in sight, Keras calls cuDNN's ops and orders their weights by the build."""
    (tmp_path / "jax_plugins" / "xla_cuda12").mkdir(parents=True)
    (tmp_path / "jax_plugins/xla_cuda12/__init__.py").write_text("def initialize(): pass")
    source = """
        import jax
        import numpy as np
        import tensorflow as tf

        devices = jax.local_devices(backend="cpu")
        jax.local_devices = lambda backend: devices  # So that the CPU client answers for "gpu".
        assert tf.test.is_built_with_cuda() and not tf.test.is_built_with_rocm()
        assert tf.test.is_gpu_available(cuda_only=True)
        assert not tf.test.is_gpu_available(min_cuda_compute_capability=(7, 0))
        x = tf.random.normal([2, 5, 3])
        for kind in (tf.keras.layers.GRU, tf.keras.layers.LSTM):
            fused, plain = (kind(4, use_cudnn=wanted) for wanted in (True, False))
            fused.build(x.shape), plain.build(x.shape)
            plain.set_weights(fused.get_weights())
            np.testing.assert_allclose(tf.function(fused)(x), tf.function(plain)(x), atol=1e-5)
        assert not tf.monitoring.host_steps.get_cell().value()
    """
    run_script(source, env={"PYTHONPATH": str(tmp_path)})


def test_a_keras_step_under_a_mixed_policy_has_no_float32_product(run_script):
    source = """
        import numpy as np
        import tensorflow as tf
        from tensorflow.keras import layers
        from thinflow.compiler.stablehlo.module import Module

        texts, build = [], Module.__init__
        Module.__init__ = lambda module, *given: build(module, *given) or texts.append(module.text)
        for policy in ("mixed_float16", "mixed_bfloat16"):
            tf.keras.mixed_precision.set_global_policy(policy)
            hidden = [layers.Conv2D(4, 3), layers.Conv2D(4, 3), layers.Flatten(), layers.Dense(2)]
            model = tf.keras.Sequential([tf.keras.Input([6, 6, 2]), *hidden])
            model.compile("sgd", "mse")
            texts.clear()
            with tf.device("XLA_CPU:0"):
                model.train_on_batch(np.ones([3, 6, 6, 2], "float32"), np.ones([3, 2], "float32"))
            lines = "".join(texts).splitlines()
            products = [each for each in lines if "dot_general" in each or "convolution" in each]
            assert len(products) == 8 and not any("f32" in each for each in products), products
    """
    run_script(source)
