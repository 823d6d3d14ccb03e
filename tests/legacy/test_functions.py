"""The older names and parameters of functions give TensorFlow's results."""

import logging
import os
from unittest import mock

import numpy as np

import thinflow
from in_sessions import fetched, in_graph, in_session, initialize, raised
from oracle import program_tests

IMAGES = np.sin(np.arange(96, dtype=np.float32)).reshape(2, 4, 4, 3)
FILTER, MATRIX, ONES = IMAGES[:, :2, :3, :2], IMAGES[0, 0], [1, 1, 1, 1]
PADS, BOXES = [[0, 0], [0, 0]], np.float32([[[0.1, 0.1, 0.9, 0.6]]] * 2)


def sparse(v1):
    return v1.SparseTensor([[0, 0], [0, 2], [2, 1]], np.int64([3, 1, 2]), [3, 4])


def shards(v1):
    return [
        v1.constant(IMAGES.reshape(-1, 3)[start : start + size]) for start, size in ((0, 3), (9, 2))
    ]


def quantized(v1):
    return v1.quantize_v2(IMAGES, -1.0, 1.0, v1.quint8, "MIN_FIRST")


def plain_integers(v1, results):
    return [v1.cast(v1.bitcast(results[0], "uint8"), "int32"), *results[1:]]


CLASSES = np.int64([[1], [2], [3], [4]])
SAMPLE = [0, 4], np.ones([4, 1], "float32"), [0.5, 0.25]
BUILDERS = [
    lambda v1: [
        v1.arg_max(MATRIX, 1),
        v1.arg_min(MATRIX, 0, v1.int32),
        v1.argmax(MATRIX, dimension=1),
    ],
    lambda v1: v1.batch_to_space(v1.space_to_batch(IMAGES, PADS, 2), PADS, 2),
    lambda v1: [
        v1.batch_gather(MATRIX, [[0], [2], [1], [1]]),
        v1.clip_by_average_norm(MATRIX, 0.1),
    ],
    lambda v1: [v1.to_complex64([1.0]), v1.to_complex128(2), v1.to_float(v1.to_bfloat16(1.01))],
    lambda v1: [tuple(v1.setdiff1d([1, 2, 3], [2])), v1.sparse_matmul(MATRIX, MATRIX, True)],
    lambda v1: [
        v1.reduce_sum(MATRIX, reduction_indices=[1], keep_dims=True),
        v1.count_nonzero(MATRIX, 0),
    ],
    lambda v1: [
        v1.expand_dims(MATRIX, dim=0),
        v1.squeeze([[1]], squeeze_dims=[0]),
        v1.norm(MATRIX),
    ],
    lambda v1: [v1.linalg.transpose(MATRIX), v1.manip.roll(MATRIX, 1, 0), v1.dtypes.as_string(3)],
    lambda v1: [v1.eye(3, 2), v1.debugging.is_finite(MATRIX), v1.user_ops.my_fact()],
    lambda v1: v1.convert_to_tensor_or_sparse_tensor(v1.SparseTensorValue([[0]], [1], [2])),
    lambda v1: v1.convert_to_tensor_or_indexed_slices([1], v1.float32),
    lambda v1: v1.verify_tensor_all_finite(MATRIX, "bad") + v1.assert_scalar(1.0),
    lambda v1: v1.random.stateless_multinomial(MATRIX, 3, [1, 2]),
    lambda v1: [v1.sets.set_size(sparse(v1)), v1.sets.set_union(sparse(v1), sparse(v1))],
    lambda v1: [v1.sets.set_difference([[1, 2]], [[2]]), v1.sets.set_intersection([[1, 2]], [[2]])],
    lambda v1: [
        v1.strings.split(["a b", "c"]),
        v1.strings.split(source="a,b", sep=",", result_type="RaggedTensor"),
    ],
    lambda v1: [
        v1.strings.length("é", None, "UTF8_CHAR"),
        v1.substr("abc", 1, 1, None),
        v1.string_to_number("2"),
    ],
    lambda v1: [v1.reduce_join([["a", "b"]], 1, True, "-"), v1.string_to_hash_bucket(["a"], 9)],
    lambda v1: [
        v1.sparse_add(sparse(v1), sparse(v1), thresh=3),
        v1.sparse_concat(0, [sparse(v1)] * 2),
    ],
    lambda v1: v1.sparse_split(sp_input=sparse(v1), num_split=2, axis=1),
    lambda v1: [v1.sparse_merge(sparse(v1), sparse(v1), 5), v1.sparse_reduce_max(sparse(v1), 1)],
    lambda v1: [
        v1.sparse_reduce_sum_sparse(sparse(v1), 1),
        v1.sparse_reduce_max_sparse(sparse(v1), 0),
    ],
    lambda v1: v1.sparse_reduce_sum(sparse(v1), reduction_axes=0, keep_dims=True),
    lambda v1: [
        getattr(v1, f"sparse_segment_{k}")(MATRIX, [0, 2], [1, 1], None, 3)
        for k in ("sum", "mean", "sqrt_n")
    ],
    lambda v1: v1.deserialize_many_sparse(v1.serialize_many_sparse(sparse(v1), "name"), v1.int64),
    lambda v1: v1.shape(v1.serialize_sparse(sparse(v1), "name")),
    lambda v1: v1.extract_image_patches(IMAGES, [1, 2, 2, 1], ONES, ONES, "VALID"),
    lambda v1: [
        v1.image.resize_images(IMAGES[0], [6, 9], 2, True, True),
        v1.image.transpose_image(IMAGES),
    ],
    lambda v1: [
        v1.image.resize_image_with_pad(IMAGES, 3, 8),
        v1.image.resize(np.uint8(IMAGES > 0), [4, 4]),
    ],
    lambda v1: v1.image.draw_bounding_boxes(IMAGES, BOXES),
    lambda v1: v1.image.extract_glimpse(IMAGES, [2, 2], [[0.0, 0.0], [0.1, -0.1]]),
    lambda v1: tuple(v1.image.sample_distorted_bounding_box([40, 50, 3], BOXES[:1], 1, 2)),
    lambda v1: v1.nn.batch_norm_with_global_normalization(IMAGES, *abs(MATRIX), 0.1, True),
    lambda v1: v1.nn.conv2d_backprop_filter(IMAGES, FILTER.shape, IMAGES[..., :2], ONES, "SAME"),
    lambda v1: v1.nn.conv2d_backprop_input(IMAGES.shape, FILTER, IMAGES[..., :2], ONES, "SAME"),
    lambda v1: v1.nn.conv3d_backprop_filter(
        IMAGES[None], [1, 2, 2, 3, 3], IMAGES[None], [1] * 5, "SAME"
    ),
    lambda v1: v1.nn.depthwise_conv2d_native(IMAGES, FILTER, ONES, "VALID"),
    lambda v1: v1.nn.depthwise_conv2d_native_backprop_input(
        IMAGES.shape, FILTER[..., :1], IMAGES, ONES, "SAME"
    ),
    lambda v1: v1.nn.depthwise_conv2d_native_backprop_filter(
        IMAGES, [2, 2, 3, 1], IMAGES, ONES, "SAME"
    ),
    lambda v1: v1.nn.conv1d(IMAGES[0], FILTER[0], 2, "SAME", data_format="NHWC"),
    lambda v1: [
        f(IMAGES, FILTER[..., 0], ONES, ONES, "SAME") for f in (v1.nn.dilation2d, v1.nn.erosion2d)
    ],
    lambda v1: tuple(v1.nn.fractional_max_pool(IMAGES, [1, 1.5, 1.5, 1], True, False, True, 1, 2)),
    lambda v1: tuple(v1.nn.fractional_avg_pool(IMAGES, [1, 1.5, 1.5, 1], False, True, True, 1, 2)),
    lambda v1: tuple(
        v1.nn.max_pool_with_argmax(IMAGES, [1, 2, 2, 1], ONES, "SAME", Targmax=v1.int64)
    ),
    lambda v1: [
        v1.nn.weighted_moments(MATRIX, [0], abs(MATRIX), None, True),
        v1.nn.sufficient_statistics(MATRIX, [0])[:3],
    ],
    lambda v1: v1.nn.ctc_beam_search_decoder(IMAGES[0], [4] * 4, 5),
    lambda v1: v1.nn.ctc_beam_search_decoder_v2(IMAGES[0], [4] * 4, 5),
    lambda v1: v1.nn.ctc_loss(
        v1.SparseTensor([[0, 0], [1, 0]], [1, 0], [2, 1]), IMAGES[:, 0], [4, 3], time_major=False
    ),
    lambda v1: v1.nn.ctc_loss_v2(
        v1.constant([[1], [2]]), IMAGES[0, :, :2], v1.constant([1, 1]), v1.constant([4, 3])
    ),
    lambda v1: tuple(v1.nn.uniform_candidate_sampler(np.int64([[1]]), 1, 2, True, 5, seed=1)),
    lambda v1: tuple(v1.nn.log_uniform_candidate_sampler(np.int64([[1]]), 1, 2, True, 5, seed=1)),
    lambda v1: v1.nn.embedding_lookup_sparse(shards(v1), sparse(v1), None, combiner="sum"),
    lambda v1: v1.nn.safe_embedding_lookup_sparse(
        shards(v1), sparse(v1), None, "sum", 4, None, "mod"
    ),
    lambda v1: v1.nn.nce_loss(shards(v1), v1.range(5.0), CLASSES, MATRIX, 2, 5, 1, SAMPLE),
    lambda v1: v1.nn.sampled_softmax_loss(
        shards(v1), v1.range(5.0), CLASSES, MATRIX, 2, 5, 1, SAMPLE
    ),
    lambda v1: plain_integers(
        v1, v1.nn.quantized_max_pool(*quantized(v1), [1, 2, 2, 1], ONES, "VALID")
    ),
    lambda v1: plain_integers(
        v1, v1.nn.quantized_avg_pool(*quantized(v1), [1, 2, 2, 1], ONES, "VALID")
    ),
    lambda v1: [
        v1.approx_top_k(MATRIX, 2)[0],
        tuple(v1.ragged_fill_empty_rows([0, 2], [5, 6], 3, 9)),
    ],
    lambda v1: tuple(v1.ragged_fill_empty_rows_grad([0, 2], [1.0, 2.0, 3.0])),
    lambda v1: [
        v1.random_index_shuffle(v1.range(3), [1, 2, 3], 900),
        v1.random.experimental.index_shuffle(70_000, [1, 2], 10**6),
    ],
    lambda v1: v1.nondifferentiable_batch_function(1, 8, 10)(lambda x: {"y": x + 1})(
        v1.constant(MATRIX)
    ),
]
test_tensors = program_tests(map(fetched, BUILDERS))


@in_session
def quantized_convolution(v1, session):
    images, low, high = quantized(v1)
    weights = v1.quantize_v2(FILTER, -1.0, 1.0, v1.quint8, "MIN_FIRST")
    sums = v1.nn.quantized_conv2d(images, weights[0], low, high, *weights[1:], ONES, "VALID")
    return session.run([v1.bitcast(sums[0], v1.int32), *sums[1:]])


@in_session
def assertions_show_their_data(v1, session):
    x = v1.placeholder(v1.float32)
    binary = ["equal", "none_equal", "less", "less_equal", "greater", "greater_equal"]
    checks = [getattr(v1, f"assert_{kind}")(x, 1.0, ["seen"]) for kind in binary]
    unary = ["negative", "non_negative", "positive", "non_positive"]
    checks += [getattr(v1.debugging, f"assert_{kind}")(x, ["seen"]) for kind in unary]
    checks += [v1.assert_near(x, 1.0, 0.1, 0.1, ["seen"]), v1.assert_rank(x, 1, ["seen"])]
    checks += [v1.assert_rank_at_least(x, 1, ["seen"]), v1.assert_rank_in(x, [0, 2], ["seen"])]
    v1.log(x)
    checks.append(v1.add_check_numerics_ops())
    results = []
    for check in checks:
        try:
            results.append(session.run(check, {x: -2}))
        except v1.errors.InvalidArgumentError as error:
            results.append("[seen]" in error.message)
    return results


@in_session
def ragged_feeds(v1, session):
    fed = v1.ragged.placeholder(v1.int32, 2, [])
    value = v1.ragged.constant_value([[[1], []], [[2, 3]]], np.int32)
    result = session.run(fed * 2, {fed: value})
    return result.to_list(), result.shape, result.ragged_rank, value.flat_values


@in_session
def kept_tensors_and_partial_runs(v1, session):
    kept = session.run(v1.get_session_handle(v1.constant([1.0, 2.0])))
    holder, tensor = v1.get_session_tensor(kept.handle, v1.float32)
    values = [kept.eval(), session.run(tensor * 2, {holder: kept.handle})]
    other, deleter = v1.delete_session_tensor(handle := kept.get_raw_handle())
    session.run(deleter, {other: handle})
    gone = raised(session.run, tensor, {holder: handle})
    count, scale = v1.Variable(0.0), v1.placeholder(v1.float32, [])
    first = v1.identity(count.assign_add(1.0)) + 1
    second = first * scale
    initialize(v1, session)
    run = session.partial_run_setup([first, second], [scale])
    values += [session.partial_run(run, first), session.partial_run(run, second, {scale: 3})]
    return values, gone, session.run(count), session.list_devices()[0].device_type


@in_graph
def labels_of_nodes(v1):
    with v1.device(lambda node: "/cpu:0" if node.type == "Const" else ""), v1.container("mine"):
        total, queue = v1.constant(1, name="one") + 1, v1.FIFOQueue(1, v1.int32)
    nodes = total.op.inputs[0].op, total.op
    tools, graph = v1.graph_util, v1.get_default_graph()
    imported = v1.import_graph_def(graph.as_graph_def(), None, ["one:0"], "again", None)
    v1.test.assert_equal_graph_def(graph.as_graph_def(), graph.as_graph_def(), True, True)
    return (
        [bool(node.device) for node in nodes],
        queue.queue_ref.op.get_attr("container"),
        [tools.must_run_on_cpu(node) for node in nodes],
        tools.tensor_shape_from_node_def_name(graph, imported[0].op.name),
    )


@in_session
def gradient_checks(v1, session):
    x = v1.placeholder(v1.float64, [2])
    y, start = v1.stack([x * x, v1.sin(x)]), np.float64([0.5, 2.0])
    error = v1.test.compute_gradient_error([x], [[2]], y, [2, 2])
    return v1.test.compute_gradient(x, [2], y, [2, 2], start), bool(error < 1e-5)


@in_session
def signatures(v1, session):
    saving, text = v1.saved_model, v1.placeholder(v1.string, [None])
    number = v1.string_to_number(text) * v1.Variable(2.0)
    made = [saving.regression_signature_def(text, number), None]
    made.append(saving.build_signature_def({}, {}, "other", {"x": v1.constant(3)}))
    session.run(saving.main_op.main_op())
    saving.simple_save(session, "model", {"x": text}, {"y": number})
    updater = saving.signature_def_utils.MethodNameUpdater("model")
    updater.replace_method_name("serving_default", "renamed", "serve")
    updater.save()
    with v1.Graph().as_default(), v1.Session() as other:
        loaded = saving.load(other, ["serve"], "model").signature_def["serving_default"]
    session.run(saving.main_op_with_restore(v1.no_op()))
    return list(map(saving.is_valid_signature, made)), made[2].defaults["x"], loaded.method_name


def helpers(tf):
    v1, lines = tf.compat.v1, []
    handler = logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    tf.get_logger().addHandler(handler)
    for number in range(5):
        v1.logging.log_if(v1.logging.ERROR, "if", number == 3)
    v1.logging.TaskLevelStatusMessage("status")
    tf.get_logger().removeHandler(handler)
    with v1.test.StubOutForTesting() as stubs:
        stubs.Set(os.path, "curdir", "here")
        lines.append(os.path.curdir)
    code = v1.errors.error_code_from_exception_type(tf.errors.NotFoundError)
    loader = v1.resource_loader
    folders = [loader.get_data_files_path(), os.path.dirname(loader.get_path_to_datafile("a"))]
    folders = [os.path.relpath(folder, os.path.dirname(__file__)) for folder in folders]
    doubled = v1.autograph.to_graph(lambda x: 2 * x, True, None, None)(4)
    kind = v1.errors.exception_type_from_error_code(code)
    return lines, os.path.curdir, kind, folders, os.path.isdir(v1.test.get_temp_dir()), doubled


def cells_with_wrappers(tf):
    if tf is not thinflow:
        from tensorflow.python.keras.layers import AbstractRNNCell as Base
    else:
        Base = object

    class Cell(Base):
        state_size = output_size = 3

        def call(self, inputs, state):
            return inputs + state, inputs * state

        __call__ = call

    wrapped = [
        tf.nn.RNNCellResidualWrapper(Cell()),
        tf.nn.RNNCellDeviceWrapper(Cell(), "/cpu:0"),
        tf.nn.RNNCellDropoutWrapper(Cell(), 0.5, 0.8, 0.7, seed=1),
        tf.nn.RNNCellDropoutWrapper(Cell(), 1.0, 0.5, 0.5, True, None, tf.float32, 2),
    ]
    return [cell.call(tf.constant(MATRIX), tf.constant(MATRIX + 1)) for cell in wrapped]


def cluster_resolvers(tf):
    made = tf.distribute.cluster_resolver
    slurm = {"PROCID": "4", "STEP_NUM_TASKS": "7", "STEP_TASKS_PER_NODE": "2(x3),1"}
    slurm = {f"SLURM_{k}": v for k, v in (slurm | {"STEP_NODELIST": "a[09-10,12],b"}).items()}
    with mock.patch.dict(os.environ, slurm):
        job = made.SlurmClusterResolver({"worker": 6, "chief": 1}, gpus_per_node=4)
        described = [job.cluster_spec().as_dict(), job.get_task_info(), job.master()]
        described += [job.num_accelerators(), os.environ["CUDA_VISIBLE_DEVICES"]]
    simple = made.SimpleClusterResolver(
        tf.train.ClusterSpec({"worker": ["x:1"]}), "m:2", rpc_layer="grpc"
    )
    union = made.UnionResolver(simple, simple, task_type="worker")
    return described, union.cluster_spec().as_dict(), union.master(), union.master("worker", 1)


def a_lasting_strategy_and_a_benchmark(tf):
    strategy = tf.distribute.OneDeviceStrategy("/cpu:0")
    tf.distribute.experimental_set_strategy(strategy)
    inside = tf.distribute.get_strategy() is strategy
    tf.distribute.experimental_set_strategy(None)
    with (
        tf.Graph().as_default(),
        tf.compat.v1.Session(config=tf.test.benchmark_config()) as session,
    ):
        options = {"min_iters": 3, "store_memory_usage": False, "name": "sum"}
        report = tf.test.Benchmark().run_op_benchmark(session, tf.constant(1) + 1, **options)
    return inside, tf.distribute.has_strategy(), sorted(report), report["iters"]


test_programs = program_tests(
    [
        quantized_convolution,
        assertions_show_their_data,
        ragged_feeds,
        kept_tensors_and_partial_runs,
        labels_of_nodes,
        gradient_checks,
        signatures,
        helpers,
        cells_with_wrappers,
        cluster_resolvers,
        a_lasting_strategy_and_a_benchmark,
    ]
)


def test_a_program_with_flags_in_the_old_mode(run_script):
    source = """
        import tensorflow.compat.v1 as tf
        tf.disable_v2_behavior()
        tf.app.flags.DEFINE_integer(flag_name="steps", default_value=1, docstring="How many.")
        early = tf.flags.FLAGS.steps

        def main(argv):
            weight = tf.Variable([1.0])
            print(early, argv[1:], weight.op.type, weight.shape[0].value, weight in {weight})
            return 3

        tf.app.run()
    """
    done = run_script(source, "--steps=5", "--unknown", "rest", check=False)
    assert (done.returncode, done.stdout) == (3, "5 ['--unknown', 'rest'] VariableV2 1 True\n")


def test_nothing_loads_the_old_names_unasked(run_script):
    source = """
        import sys, tensorflow as tf
        tf.function(tf.nn.relu)(tf.Variable(1.0)), tf.train.Checkpoint(), tf.graph_util
        print([name for name in sys.modules if "compat.v1" in name])
    """
    assert run_script(source).stdout == "[]\n"


def test_each_line_counts_its_own_messages(caplog):
    """TensorFlow counts all lines together, by mistake."""
    log = thinflow.compat.v1.logging
    for number in range(3):
        log.log_every_n(log.ERROR, "every %d", 2, number)
        log.log_first_n(log.ERROR, "first %d", 1, number)
    assert caplog.messages == ["every 0", "first 0", "every 2"]


def test_gradients_of_a_convolution_that_take_its_operands():
    """TensorFlow has these two for TPUs only."""
    operands = thinflow.Variable(IMAGES), thinflow.Variable(FILTER)
    with thinflow.GradientTape() as tape:
        result = thinflow.nn.conv2d(*operands, 1, "SAME")
    functions = thinflow.conv2d_backprop_input_v2, thinflow.conv2d_backprop_filter_v2
    for function, expected in zip(functions, tape.gradient(result, operands, result), strict=True):
        np.testing.assert_allclose(function(*operands, result, ONES, "SAME"), expected, 1e-5, 1e-5)
