"""Default names of nodes, by which programs for TensorFlow 1 fetch and feed tensors."""

import thinflow.api
from in_sessions import in_graph, names, with_references
from oracle import program_tests

# Each is a function under `tf.compat.v1` with its arguments. `x` is a matrix, `v` a vector,
# `i` integers, `b` booleans, `s` strings, `n` a scalar integer, `p` pictures and `k` a kernel.
CALLS = """
abs(x); add(x, 1); add_n([x, x]); argmax(x, 1); argmin(x, 1); argsort(x); as_string(i)
batch_to_space_nd(p, [2, 1], [[0, 0], [0, 0]]); boolean_mask(v, b); broadcast_to(v, [2, 4])
cast(x, 'int32'); ceil(x); check_numerics(x, 'm'); clip_by_value(x, 0, 1); clip_by_norm(x, 1.0)
concat([x, x], 1); confusion_matrix(i, i); count_nonzero(x)
cumsum(x); cumprod(x); diag(v); diag_part(x); div(x, 2); div_no_nan(x, x); divide(x, 2)
dynamic_partition(v, i, 2); einsum('ij,jk->ik', x, x); equal(i, 1); exp(x); expand_dims(x, 0)
eye(n); fill([n], 1.0); floor(x); floordiv(x, 2); gather(x, i); gather_nd(x, [[0]])
global_norm([x]); greater(x, 0); identity(x); is_nan(x); less_equal(x, 0); linspace(0.0, 1.0, n)
log(x); log_sigmoid(x); logical_and(b, b); logical_not(b); logical_xor(b, b); matmul(x, x)
matrix_band_part(x, 0, -1); matrix_diag(v); matrix_diag_part(x); matrix_inverse(x)
matrix_transpose(x); maximum(x, 0); meshgrid(v, v); minimum(x, 0); mod(x, 2); multinomial(x, 1)
multiply(x, 2); negative(x); norm(x); not_equal(i, 1); one_hot(i, 3); ones([2]); ones_like(x)
pad(x, [[1, 1], [1, 1]]); pow(x, 2); random_crop(x, [2, 2]); random_normal([2])
random_shuffle(x); random_uniform([2], 1, 2); truncated_normal([2]); range(n); rank(u)
realdiv(x, 2); reciprocal(x); reduce_all(b); reduce_any(b); reduce_logsumexp(x, 1)
reduce_max(x, 1); reduce_mean(x); reduce_mean(x, 1); reduce_min(x); reduce_prod(x)
reduce_sum(x); reduce_sum(x, [0, 1]); repeat(v, 2); reshape(x, [-1]); reshape(x, [n, 2])
reverse(x, [0]); reverse_sequence(x, i, 1); roll(x, 1, 0); round(x); rsqrt(x)
saturate_cast(x, 'uint8'); scalar_mul(2.0, x); scatter_nd([[0]], [1.0], [n]); searchsorted(v, v)
segment_sum(x, i); sequence_mask(i, 3); shape(u); sigmoid(x); sign(x); size(u)
slice(x, [0, 0], [1, 1]); sort(x); split(x, 2); sqrt(x); square(x); squared_difference(x, 1)
squeeze(x); stack([x, x]); stop_gradient(x); strided_slice(v, [0], [1], [1]); subtract(x, 1)
tanh(x); tensordot(x, x, 1); tile(x, [1, 2]); to_float(i); to_int32(x); to_int64(x); to_double(x)
trace(x); transpose(x); transpose(x, [1, 0]); truediv(i, 2); unique(i); unstack(x)
unsorted_segment_sum(x, i, 2); unsorted_segment_mean(x, i, 2); where(b); where(b, v, v)
where_v2(b, v, 0.0); zeros([2]); zeros([n]); zeros_like(x); placeholder_with_default(1.0, [])
string_join([s, s]); string_to_number(s); string_to_hash_bucket_fast(s, 3); decode_raw(s, 'uint8')
math.reduce_std(x); math.reduce_variance(x); math.top_k(x); linalg.matvec(x, v)
nn.avg_pool(p, 2, 2, 'SAME'); nn.max_pool(p, 2, 2, 'SAME'); nn.max_pool2d(p, 2, 2, 'SAME')
nn.batch_normalization(x, v, v, v, v, 0.1); nn.bias_add(x, v); nn.conv1d(p[0], k[0], 1, 'SAME')
nn.conv2d(p, k, 1, 'SAME'); nn.conv2d_transpose(p, k, [2, 4, 4, 3], 1, 'SAME')
nn.convolution(p, k, 'SAME'); nn.atrous_conv2d(p, k, 2, 'SAME'); nn.crelu(x)
nn.depthwise_conv2d(p, k, [1, 1, 1, 1], 'SAME'); nn.dropout(x, rate=v[0]); nn.elu(x)
nn.embedding_lookup(x, i); nn.in_top_k(x, i, 1); nn.l2_loss(x); nn.l2_normalize(x, 1)
nn.leaky_relu(x); nn.log_softmax(x); nn.lrn(p); nn.moments(x, [0]); nn.relu(x); nn.relu6(x)
nn.relu_layer(x, x, v); nn.selu(x); nn.sigmoid_cross_entropy_with_logits(labels=x, logits=x)
nn.softmax(x); nn.softmax_cross_entropy_with_logits(labels=x, logits=x); nn.softplus(x)
nn.softmax_cross_entropy_with_logits_v2(x, x); nn.softsign(x); nn.xw_plus_b(x, x, v)
nn.sparse_softmax_cross_entropy_with_logits(labels=i, logits=x); nn.zero_fraction(x)
nn.weighted_cross_entropy_with_logits(x, x, 2.0)
nn.separable_conv2d(p, k[..., :1], k[:1, :1], [1] * 4, 'SAME')
image.resize_images(p, [2, 2]); image.resize_bilinear(p, [2, 2]); image.decode_jpeg(s[0])
image.resize_nearest_neighbor(p, [2, 2]); image.convert_image_dtype(p, 'uint8')
image.per_image_standardization(p); image.rgb_to_grayscale(p); image.flip_left_right(p)
image.non_max_suppression(x, v, 2); image.crop_to_bounding_box(p, 0, 0, 2, 2)
losses.absolute_difference(x, x); losses.hinge_loss(x, x); losses.huber_loss(x, x)
losses.log_loss(x, x); losses.mean_squared_error(x, x); losses.sigmoid_cross_entropy(x, x)
losses.softmax_cross_entropy(x, x); losses.sparse_softmax_cross_entropy(i, x)
losses.cosine_distance(x, x, 1); losses.compute_weighted_loss(x)
"""
CALLS = [call.strip() for call in CALLS.replace("\n", ";").split(";") if call.strip()]


def inputs(v1):
    shapes = {"x": [4, 4], "v": [4], "p": [2, 4, 4, 3], "k": [2, 2, 3, 3], "u": None}
    made = {name: v1.placeholder("float32", shape, name) for name, shape in shapes.items()}
    others = {"i": ("int32", [4]), "b": ("bool", [4]), "s": ("string", [4]), "n": ("int32", [])}
    return made | {name: v1.placeholder(*spec, name) for name, spec in others.items()}


def result_names(call):
    """A program for the names of the results of two calls, and of a third that is given one."""
    keyword = "scope" if call.startswith("losses.") else "name"

    def program(v1):
        values = {"v1": v1, **inputs(v1)}
        results = [eval(f"v1.{call}", values) for _ in range(2)]
        if not call.startswith(("image.per_image", "image.flip", "image.crop", "meshgrid")):
            results.append(eval(f"v1.{call[:-1]}, {keyword}='given')", values))
        return [[t.op.name for t in v1.nest.flatten(result)] for result in results]

    program.__name__ = call
    return in_graph(program)


test_results = program_tests(map(result_names, CALLS))


def arguments(v1):
    x, n = v1.placeholder("float32", [None, 4]), v1.placeholder("int32", [])
    kept = v1.convert_to_tensor(3.0)
    results = [x + 1, 2 * x, x + kept, x / 2, x - 1, x**2, -x, x > 0]
    results += [v1.reshape(x, [n, 2]), v1.reduce_mean(x), v1.constant(1), v1.reduce_sum(x, 1)]
    results += [v1.concat([x, [[1.0] * 4]], 0), x[0, 1:], v1.argmax(x, 1), x * v1.Variable(1.0)]
    with v1.name_scope("layer"):
        results += [v1.add(x, 2, name="sum"), v1.matmul(x, v1.Variable(v1.ones([4, 1])))]
    return [(tensor.name, names(tensor.op.inputs)) for tensor in results]


def test_a_name_that_was_read_stays():
    with thinflow.api.Graph().as_default() as graph:
        number = thinflow.api.cast(1.0, "float32")
        name = number.name
        thinflow.api.negative(number)
    assert graph.get_tensor_by_name(name) is number


def test_an_operand_is_not_taken_for_a_name():
    with thinflow.api.Graph().as_default():
        x = thinflow.api.ones([2])
        assert thinflow.api.einsum("i,i,i->i", x, x, x).op.name.startswith("einsum/")


def variables(v1):
    made = [v1.Variable(1.0), v1.Variable(v1.zeros([2])), v1.Variable(lambda: v1.ones([2]))]
    with v1.variable_scope("scope"), v1.control_dependencies([v1.placeholder("float32")]):
        made += [v1.get_variable("w", [2]), v1.get_variable("c", initializer=[1.0, 2.0])]
        made += [v1.get_variable("z", [2], initializer=v1.zeros_initializer())]
    with v1.Session() as session:
        session.run(v1.global_variables_initializer())
    found = [(each.name, each.initializer.name, each.initial_value.name) for each in made]
    return found, v1.constant(1).name, v1.zeros([1]).name, v1.assign(made[0], 2.0).op.name


def a_whole_script(v1):
    x, labels = v1.placeholder("float32", [None, 4]), v1.placeholder("float32", [None, 3])
    weights = v1.Variable(v1.truncated_normal([4, 3], stddev=0.1))
    logits = v1.nn.dropout(v1.matmul(x, weights) + v1.Variable(v1.constant(0.1, shape=[3])), 0.5)
    loss = v1.reduce_mean(v1.nn.softmax_cross_entropy_with_logits(labels=labels, logits=logits))
    made = [v1.train.AdamOptimizer().minimize(loss), v1.global_variables_initializer()]
    made += [v1.cast(v1.equal(v1.argmax(logits, 1), v1.argmax(labels, 1)), "float32")]
    made += [v1.reduce_mean(made[-1]), v1.summary.scalar("loss", loss), v1.summary.merge_all()]
    made += [v1.group(loss)]
    saver = v1.train.Saver().as_saver_def()
    steps = {node.name.partition("/")[0] for node in x.graph.get_operations()}
    return names(made), saver.filename_tensor_name, saver.restore_op_name, sorted(steps)


PROGRAMS = [in_graph(program) for program in (arguments, variables, a_whole_script)]
test_scripts = program_tests([*PROGRAMS, *map(with_references, PROGRAMS)])
