"""Instruction sets, guard pages, threads, and what is compiled when."""

import gc
import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import thinflow as tf
from thinflow.compiler.cpu import cache, codegen, convolutions, target
from thinflow.runtime.profiling import Recorder

KERNEL_CHECKS = Path(__file__).parents[1] / "kernel_checks.py"
NARROWER = ["avx2", "sse", "sse2"] if platform.machine() == "x86_64" else []


def count(name):
    return getattr(tf.monitoring, name).get_cell().value()


@pytest.mark.parametrize(
    ("isa", "mode"), [("", "guarded"), ("", "guarded-front"), *((n, "guarded") for n in NARROWER)]
)
def test_kernels_are_right_and_stay_inside_their_buffers(isa, mode):
    command, env = [sys.executable, KERNEL_CHECKS, mode], {**os.environ, "THINFLOW_ISA": isa}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.stdout == f"{isa or target.host().name} True\n", done.stderr


def test_the_number_of_threads_changes_no_bit():
    x = tf.random.stateless_normal([300, 700], [1, 2])
    f = tf.function(lambda: (tf.reduce_sum(x), tf.nn.softmax(x) @ tf.transpose(x)))
    results = set()
    try:
        for threads in (1, 2, 5):
            tf.config.threading.set_intra_op_parallelism_threads(threads)
            results.add(b"".join(each.numpy().tobytes() for each in f()))
    finally:
        tf.config.threading.set_intra_op_parallelism_threads(0)
    assert len(results) == 1


def test_rows_have_the_same_bits_alone_and_among_many():
    """Only many rows are worth a chain of kernels."""
    x = tf.random.stateless_normal([2000, 200], [1, 2])
    f = tf.function(lambda x: tf.nn.softmax(tf.nn.gelu(tf.nn.l2_normalize(x, -1))))
    assert f(x)[:3].numpy().tobytes() == f(x[:3]).numpy().tobytes()


@pytest.mark.parametrize(
    ("shape", "filters", "padding"),
    [
        ((1, 14, 14, 128), 144, "SAME"),
        ((3, 9, 12, 128), 130, "VALID"),
        ((2, 7, 11, 129), 128, "SAME"),
    ],
)
def test_wide_convolutions_keep_the_accuracy_of_float32(shape, filters, padding):
    numbers = np.random.default_rng(0)
    x, kernel = (numbers.standard_normal(s, "f") for s in (shape, (3, 3, shape[-1], filters)))
    padded = np.pad(x, [(0, 0), *[(int(padding == "SAME"),) * 2] * 2, (0, 0)]).astype("d")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    expected = np.tensordot(windows, kernel, ([4, 5, 3], [0, 1, 2]))
    spec = tf.TensorSpec([None, None, None, shape[-1]])
    f = tf.function(lambda x: tf.nn.conv2d(x, kernel, 1, padding), [spec])
    static = f(x).numpy()
    assert np.abs(static - expected).max() < 1e-6 * np.abs(expected).max()
    f(np.tile(x, (2, 2, 3, 1)))
    for copies in (2, 1):
        assert f(np.tile(x, (copies, 1, 1, 1)))[: len(x)].numpy().tobytes() == static.tobytes()


@pytest.mark.parametrize("where", ["input", "filter"])
def test_wide_convolutions_keep_nan_and_infinity_in_their_windows(where):
    numbers = np.random.default_rng(0)
    x, kernel = numbers.random((2, 13, 12, 128), "f"), numbers.random((3, 3, 128, 131), "f")
    kernel[..., 5] *= -1
    if where == "input":
        x[0, 0, 0, 3] = x[1, 12, 5, 0] = x[1, 4, 4, 127] = np.inf
        x[0, 7, 8, 9], x[1, 5, 6, 1] = np.nan, -np.inf
    else:
        kernel[1, 1, 4, 7], kernel[0, 2, 0, 130] = np.inf, np.nan
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    with np.errstate(invalid="ignore"):
        expected = np.tensordot(windows, kernel, ([4, 5, 3], [0, 1, 2]))
    found = tf.function(lambda x, kernel: tf.nn.conv2d(x, kernel, 1, "SAME"))(x, kernel)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    module = tf.Module()
    module.kernel = tf.Variable(tf.random.stateless_normal([3, 3, 2, 8], [0, 0]))
    module.dense = tf.Variable(tf.random.stateless_normal([8, 5], [0, 1]))

    @tf.function(input_signature=[tf.TensorSpec([None, 6, 6, 2])])
    def f(x):
        features = tf.nn.relu(tf.nn.conv2d(x, module.kernel, 1, "SAME"))
        return tf.nn.softmax(tf.reduce_mean(features, [1, 2]) @ module.dense)

    module.f, folder = f, tmp_path_factory.mktemp("model")
    tf.saved_model.save(module, folder)
    return folder


def test_fifty_batch_sizes_compile_once_for_one_row_and_once_for_more(model):
    loaded, x = tf.saved_model.load(model), np.random.default_rng(0).random([50, 6, 6, 2], "f")
    before = count("compilations")
    results = [loaded.f(x[:size]) for size in range(1, 51)]
    assert count("compilations") - before == 2
    for result in results:
        np.testing.assert_allclose(result, results[-1][: len(result)], rtol=1e-5)


LOAD_TWICE = """
    import sys
    import tensorflow as tf

    kernels, models = tf.monitoring.compiled_kernels.get_cell(), []
    for _ in range(2):
        before = kernels.value()
        models.append(tf.saved_model.load(sys.argv[1]))
        result = models[-1].f(tf.ones([2, 6, 6, 2]))
        print(kernels.value() > before, end=" ")
    print(result.numpy().tobytes().hex())
"""


def test_the_cache_saves_compiling_and_damage_costs_only_time(model, run_script, tmp_path):
    def run(folder=tmp_path / "cache"):
        return run_script(LOAD_TWICE, model, env={"THINFLOW_CACHE_DIR": str(folder)}).stdout.split()

    first, again, bits = run()
    assert (first, again) == ("True", "False")
    assert run() == ["False", "False", bits]
    for number, path in enumerate((tmp_path / "cache").iterdir()):
        content = path.read_bytes()
        path.write_bytes([b"", content[:-9], content[:40] + content[:39:-1]][number % 3])
    assert run() == ["True", "False", bits]
    assert run(tmp_path / "script.py" / "no folder") == ["True", "False", bits]
    (tmp_path / "cache").chmod(0o777)
    assert run() == ["True", "False", bits]


def test_an_account_without_a_home_needs_no_cache(run_script, tmp_path):
    run_script("""
        import os, pwd
        for name in ("HOME", "XDG_CACHE_HOME", "THINFLOW_CACHE_DIR"):
            os.environ.pop(name, None)
        pwd.getpwuid = {}.__getitem__
        import tensorflow as tf
        assert tf.function(lambda x: x * 2 + 1)(tf.ones([3])).numpy().tolist() == [3, 3, 3]
    """)
    assert [path.name for path in tmp_path.iterdir()] == ["script.py"]


def test_the_cache_keeps_what_was_used_last(tmp_path, monkeypatch):
    monkeypatch.setenv("THINFLOW_CACHE_DIR", str(tmp_path))
    for age, key in enumerate("abc"):
        cache.write(key, bytes(1000))
        os.utime(tmp_path / f"{key}.o", (100 - age, 100 - age))
    cache.trim(2500)
    assert [cache.read(key) is not None for key in "abc"] == [True, True, False]


def test_a_training_step_is_one_native_call_that_updates_in_place():
    weights = tf.Variable(tf.ones([64, 64]))

    @tf.function
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.tanh(x @ weights))
        weights.assign_sub(0.1 * tape.gradient(loss, weights))

    def address():
        return weights._cell.array.ctypes.data

    step(x := tf.ones([4, 64]) / 64)
    before = address(), count("host_steps"), count("compilations")
    step(x)
    assert (address(), count("host_steps"), count("compilations")) == before
    kept = weights.read_value()
    copy = kept.numpy()
    step(x)
    assert (kept == copy).numpy().all() and (weights < kept).numpy().all()


@pytest.mark.parametrize(
    ("size", "strides", "groups"),
    [
        ((3, 3), (2, 2), 1),
        ((1, 1), (2, 2), 1),
        ((5, 2), (4, 3), 2),
        ((3, 1), (2, 1), 1),
        ((3, 4), (2, 2), 20),
    ],
)
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_a_strided_input_gradient_is_the_adjoint_of_its_convolution(size, strides, groups, padding):
    numbers = np.random.default_rng(0)
    inner, outputs = (1, groups) if groups > 4 else (16, 4)
    x = numbers.normal(size=(2, 10, 11, inner * groups))
    filters = numbers.normal(size=(*size, inner, outputs))
    y = tf.nn.conv2d(x, filters, strides, padding).numpy()
    upstream = numbers.normal(size=y.shape)

    def gradient(upstream):
        return tf.compat.v1.nn.conv2d_backprop_input(
            x.shape, filters, upstream, [1, *strides, 1], padding
        )

    for found in (gradient(upstream), tf.function(gradient)(upstream)):
        np.testing.assert_allclose(np.vdot(found, x), np.vdot(y, upstream))


@pytest.mark.parametrize("batch", [(), (2, 3)])
@pytest.mark.parametrize("rows", [1, 5, 20])
def test_a_product_has_the_same_bits_whichever_operand_is_copied(rows, batch):
    numbers = np.random.default_rng(0)
    few, large = (numbers.standard_normal((*batch, n, 170), "f") for n in (rows, 333))
    expected = tf.function(tf.matmul)(few, large.mT.copy())
    np.testing.assert_allclose(expected, few @ large.mT, atol=1e-4)
    for signature in (None, [tf.TensorSpec([*batch, None, 170])] * 2):
        with Recorder() as recorder:
            found = tf.function(lambda a, b: tf.matmul(a, b, False, True), signature)(few, large)
        (product,) = (x for x in recorder.entries.values() if x.kind == "product")
        assert ("x333x170x" in product.detail) == (rows < 9 or not signature)
        np.testing.assert_array_equal(found, expected)


def test_repeated_layers_are_emitted_once_and_keep_their_own_weights(monkeypatch):
    emitted, emit = [], codegen._emit
    monkeypatch.setattr(codegen, "_emit", lambda *given: emitted.append(given) or emit(*given))
    weights = np.random.default_rng(0).standard_normal((30, 40, 40), "f") / 6

    def network(x, weights):
        for matrix in weights:
            x = tf.tanh(x @ matrix)
        return x

    arguments = tf.ones([9, 40]), tf.unstack(weights)
    np.testing.assert_allclose(tf.function(network)(*arguments), network(*arguments), atol=1e-4)
    assert len(emitted) < 5


def test_llvm_s_own_linker_serves_other_systems(run_script, tmp_path):
    program = """
        import gc
        import tensorflow as tf
        from thinflow.compiler.cpu import linking

        linking.links_itself = lambda target: False
        for size in (3, 70):
            x = tf.ones([size, size])
            print(round(float(tf.function(lambda x: tf.reduce_sum(x @ x**x))(x))))
            gc.collect()
    """
    done = run_script(program, env={"THINFLOW_CACHE_DIR": str(tmp_path)})
    assert done.stdout.split() == [str(3**3), str(70**3)]


def test_compiling_leaves_the_collector_as_it_was():
    before, seen = gc.get_threshold(), []
    tf.function(lambda x: seen.append(gc.get_threshold()) or x + 1)(tf.ones([3]))
    assert seen[0] > before == gc.get_threshold()


@pytest.mark.parametrize("width", [45, 300])
@pytest.mark.parametrize(
    ("filters", "dilation", "padding"),
    [((5, 4, 3, 1), 1, "SAME"), ((3, 3, 2, 2), 2, "VALID"), ((7, 1, 4, 1), 1, "SAME")],
)
def test_a_blur_of_few_channels_has_the_bits_of_the_general_form(
    filters, dilation, padding, width, monkeypatch
):
    numbers = np.random.default_rng(0)
    x = numbers.standard_normal((2, 9, width, filters[2]), "f")
    weights = numbers.standard_normal(filters, "f")

    def blur(x):
        strides, dilations = [1] * 4, [1, dilation, dilation, 1]
        return tf.raw_ops.DepthwiseConv2dNative(
            input=x, filter=weights, strides=strides, padding=padding, dilations=dilations
        )

    found = tf.function(blur)(x), tf.function(blur, [tf.TensorSpec([None] * 3 + [x.shape[3]])])(x)
    monkeypatch.setattr(convolutions, "_FEW_CHANNELS", 0)
    for each in found:
        np.testing.assert_array_equal(each, tf.function(blur)(x))


@pytest.mark.parametrize(("size", "stride"), [((5, 5), 1), ((9, 12), 2)])
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_a_large_pool_keeps_ties_and_nan_where_they_were(size, stride, padding):
    x = np.random.default_rng(0).integers(40, size=(1, 17, 20, 2)).astype("f")
    x[0, 3, 4, 1] = np.nan

    def pool(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.nn.max_pool2d(x, size, stride, padding)
        return y, tape.gradient(y, x)

    for found, expected in zip(tf.function(pool)(x), pool(tf.constant(x)), strict=True):
        np.testing.assert_array_equal(found, expected)


def test_few_rows_times_a_matrix_of_any_width():
    numbers = np.random.default_rng(0)
    general = tf.function(tf.matmul, [tf.TensorSpec([None, None])] * 2)
    for columns in (700, 640, 129, 5):
        few, large = (numbers.standard_normal(shape, "f") for shape in ((3, 90), (90, columns)))
        np.testing.assert_array_equal(general(few, large), tf.function(tf.matmul)(few, large))
        np.testing.assert_allclose(general(few, large), few @ large, atol=1e-4)
