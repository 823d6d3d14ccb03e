"""The members of graphs, nodes and variables that programs for TensorFlow 1 use."""

from in_sessions import in_graph, in_session, initialize, raised, with_references
from oracle import program_tests


@in_session
def feeding_and_fetching_can_be_forbidden(v1, session):
    graph, x = session.graph, v1.constant(1.0)
    y = x + 1
    before = graph.is_feedable(x), graph.is_fetchable(y), session.run(y, {x: 2})
    graph.prevent_feeding(x)
    refused = raised(session.run, y, {x: 2})
    graph.prevent_fetching(y.op)
    return before, refused, raised(session.run, y), graph.is_feedable(x), graph.is_fetchable(y)


@in_graph
def scopes_of_a_graph(v1):
    graph = v1.get_default_graph()
    with graph.device(lambda node: "/cpu:0" if node.type == "Const" else ""):
        x = v1.constant(1.0)
        y = -x
    with graph.container("box"):
        queue = v1.FIFOQueue(1, "float32")
    with graph.colocate_with(x):
        z = -y
    found = [bool(each.device) for each in (x, y, z)], queue.queue_ref.op.get_attr("container")
    return found, x.op.colocation_groups(), graph.num_operations(), len(x.op.traceback) > 0


@in_session
def members_of_variables(v1, session):
    with v1.name_scope("outer"):
        count = v1.Variable(0, name="count")
    step, message = count.count_up_to(2), count.to_proto()
    again = count.from_proto(message)
    initialize(v1, session)
    steps = session.run(step), session.run(step), raised(session.run, step), session.run(again)
    return steps, count.to_proto("outer").variable_name, count.to_proto("other")


@in_session
def a_sparse_tensor_is_evaluated(v1, session):
    return tuple(v1.SparseTensor([[0]], [2.0], [3]).eval())


@in_session
def sequences_may_be_longer_than_their_shape_says(v1, session):
    first = v1.SparseTensor([[0, 0], [0, 1], [0, 2]], list("bea"), [1, 1])
    return session.run(v1.edit_distance(first, v1.SparseTensor([[0, 0]], ["b"], [1, 1])))


@in_session
def a_branch_waits_for_a_node_outside_it(v1, session):
    """Batch normalisation was often written so."""
    x, training = v1.placeholder("float32", []), v1.placeholder("bool", [])
    total, steps = v1.Variable(0.0), v1.Variable(0)
    update, counted = v1.assign_add(total, x).op, v1.assign_add(steps, 1)

    def with_update():
        with v1.control_dependencies([update]):
            return v1.identity(x) + v1.cast(counted, "float32")

    y = v1.cond(training, with_update, lambda: x)
    initialize(v1, session)
    results = [session.run([y, *v1.gradients(y, x)], {x: 2, training: True}) for _ in range(2)]
    return results, session.run([total, steps])


@in_session
def a_node_is_made_from_its_description(v1, session):
    x = v1.constant([[1.0, 2.0]])
    attrs = {"T": v1.AttrValue(type=1), "transpose_a": v1.AttrValue(b=True)}
    node = session.graph.create_op("MatMul", [x, x], [v1.float32], name="outer", attrs=attrs)
    return node.name, session.run(node.outputs), session.graph.create_op("NoOp", []).name


def a_function_describes_itself(tf):
    inner = tf.function(lambda x: x + x)
    outer = tf.function(lambda x: tf.sin(inner(x))).get_concrete_function(tf.TensorSpec([2]))
    described = outer.function_def
    ops = {node.op for node in described.node_def}
    return [each.name for each in described.signature.input_arg], "Sin" in ops, "AddV2" in ops


PROGRAMS = [members_of_variables, a_branch_waits_for_a_node_outside_it]
test_variables = program_tests([*PROGRAMS, *map(with_references, PROGRAMS)])
test_graphs = program_tests(
    [feeding_and_fetching_can_be_forbidden, scopes_of_a_graph, a_sparse_tensor_is_evaluated]
    + [sequences_may_be_longer_than_their_shape_says]
    + [a_node_is_made_from_its_description, a_function_describes_itself]
)
