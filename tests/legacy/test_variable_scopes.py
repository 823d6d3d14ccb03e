"""Variable scopes, partitions, templates, savers and warm starts give TensorFlow's results."""

from pathlib import Path

import numpy as np
import pytest

import thinflow
from in_sessions import in_graph, in_session, initialize, names, raised, with_references
from oracle import program_tests

TABLE = np.arange(14, dtype=np.float32).reshape(7, 2)


@in_graph
def names_of_scopes_and_variables(v1):
    seen = []
    with v1.variable_scope("outer") as outer:
        for _ in range(2):
            with v1.variable_scope(None, "layer") as layer:
                seen += [layer.name, layer.original_name_scope, v1.get_variable("w", [1]).name]
    again = v1.variable_scope(outer, reuse=True)
    with v1.variable_scope("other"), again, v1.variable_scope(None, "layer"):
        seen += [v1.get_variable("w").name, v1.no_op().name]
    with v1.variable_op_scope([], None, "old"):
        seen.append(v1.get_local_variable("count", []).name)
    with v1.op_scope([], "ops") as scope:
        seen.append(scope)
    return seen, names(outer.trainable_variables()), names(v1.local_variables())


@in_graph
def mistakes_in_sharing(v1):
    def get(scope_options, *arguments, **keywords):
        with v1.variable_scope("scope", **scope_options):
            v1.get_variable(*arguments, **keywords)

    get({}, "w", [2])
    return [
        raised(get, {}, "w", [2]),
        raised(get, {"reuse": True}, "absent", [2]),
        raised(get, {"reuse": True}, "w", [3]),
        raised(get, {"reuse": True}, "w", [2], v1.int32),
        raised(get, {"reuse": v1.AUTO_REUSE}, "w", [2]),
        raised(get, {}, "open", [None]),
        raised(get, {}, "both", [1], initializer=[1.0]),
        raised(get, {}, "other_dtype", dtype=v1.int32, initializer=[1.0]),
        raised(get, {"reuse": "yes"}, "w"),
    ]


@in_session
def custom_getters_nest(v1, session):
    def doubled(getter, name, *arguments, **keywords):
        return 2 * getter(f"{name}_raw", *arguments, **keywords)

    def frozen(getter, *arguments, **keywords):
        return getter(*arguments, **keywords | {"trainable": False})

    options = {"initializer": v1.ones_initializer, "regularizer": v1.reduce_sum}
    with v1.variable_scope("a", custom_getter=frozen, **options):
        with v1.variable_scope("b", custom_getter=doubled):
            value = v1.get_variable("w", [3])
        v1.get_variable("free", [], regularizer=v1.no_regularizer)
    initialize(v1, session)
    values = session.run([value, v1.losses.get_regularization_loss()])
    return values, names(v1.global_variables()), v1.trainable_variables()


@in_graph
def partitioners(v1):
    shape = v1.TensorShape([100, 8])
    made = [
        v1.fixed_size_partitioner(3, axis=1),
        v1.fixed_size_partitioner(500),
        v1.variable_axis_size_partitioner(1000),
        v1.variable_axis_size_partitioner(10, max_shards=7),
        v1.min_max_variable_partitioner(10, min_slice_size=1000),
    ]
    parts = v1.create_partitioned_variables([5, 2], [2, 1], v1.zeros_initializer(), name="old")
    counts = [each(shape=shape, dtype=v1.float32) for each in made]
    return counts, names(parts), [part.shape for part in parts]


@in_session
def partitioned_variables_train_and_save(v1, session):
    with v1.variable_scope("model", partitioner=v1.fixed_size_partitioner(3)):
        table = v1.get_variable("table", initializer=v1.constant(TABLE))
        eye = v1.get_variable("eye", [4, 4], initializer=v1.orthogonal_initializer(seed=1))
    rows = [v1.nn.embedding_lookup(table, [6, 0, 4], way) for way in ("mod", "div")]
    step = v1.train.AdagradOptimizer(0.5).minimize(v1.reduce_sum(rows[0] * rows[1]))
    initialize(v1, session)
    before = session.run(rows)
    session.run(step)
    path = v1.train.Saver().save(session, "./parts")
    stored = v1.train.load_variable(path, "model/table")
    after = session.run(v1.convert_to_tensor(table))
    return before, after, stored, v1.train.list_variables(path), len(eye)


@in_session
def templates_share_variables(v1, session):
    def scale(x, start):
        return x * v1.get_variable("w", initializer=start)

    first, second = (v1.make_template("scale", scale, start=start) for start in (2.0, 3.0))
    results = [first(1.0), second(1.0), first(10.0)]
    leaky = v1.make_template("leaky", lambda: v1.Variable(1.0), unique_name_="fixed")
    leaky()
    initialize(v1, session)
    return session.run(results), names(second.variables), leaky.variable_scope_name, raised(leaky)


def templates_when_eager(tf):
    def count():
        return tf.compat.v1.get_variable("n", initializer=0.0).assign_add(1).numpy()

    template = tf.compat.v1.make_template("eager_count", count)
    return [template(), template(), count()], len(template.variables)


def _saved(v1):
    with v1.Graph().as_default(), v1.Session() as session:
        v1.get_variable("old/table", initializer=TABLE)
        v1.get_variable("old/bias", initializer=[5.0, 6.0])
        initialize(v1, session)
        return v1.train.Saver().save(session, "./old")


@in_session
def init_from_checkpoint(v1, session):
    path = _saved(v1)
    table = v1.get_variable("new/table", [7, 2], partitioner=v1.fixed_size_partitioner(2))
    bias, other = v1.get_variable("new/bias", [2]), v1.get_variable("other", [2])
    v1.train.init_from_checkpoint(path, {"old/": "new/", "old/bias": other})
    mistakes = [{"absent": bias}, {"old/table": bias}, {"old/bias": "unknown"}]
    errors = [raised(v1.train.init_from_checkpoint, path, each) for each in mistakes]
    initialize(v1, session)
    return session.run([list(table), bias, other]), errors


@in_session
def warm_start_with_a_new_vocabulary(v1, session):
    path = _saved(v1)
    Path("old.txt").write_text("a\nb\nc\nd\ne\nf\ng\n")
    Path("new.txt").write_text("g\nx\na\n")
    table, bias = v1.get_variable("table", [4, 2]), v1.get_variable("old/bias", [2])
    info = v1.train.VocabInfo("new.txt", 3, 1, "old.txt", backup_initializer=v1.ones_initializer())
    v1.train.warm_start(path, ".*", {"table": info}, {"table": "old/table"})
    initialize(v1, session)
    return session.run([table, bias]), raised(v1.train.warm_start, path, "old", {"table": info})


@in_session
def checkpoint_files(v1, session):
    v1.get_variable("w", initializer=1.0)
    table = v1.lookup.experimental.DenseHashTable(v1.int64, v1.int64, -1, -2, -3)
    initialize(v1, session)
    session.run(table.insert(np.int64([3]), np.int64([30])))
    saver = v1.train.Saver(max_to_keep=2)
    paths = [saver.save(session, "run/model", step) for step in range(3)]
    session.run(table.insert(np.int64([3]), np.int64([31])))
    saver.restore(session, paths[-1])
    times = v1.train.get_checkpoint_mtimes(paths)
    v1.train.update_checkpoint_state("run", paths[1])
    latest = v1.train.latest_checkpoint("run")
    v1.train.remove_checkpoint(paths[1])
    state = v1.train.generate_checkpoint_state_proto("run", paths[2], paths[:2])
    left = list(map(v1.train.checkpoint_exists, paths))
    return len(times), latest, left, state, session.run(table.lookup(np.int64([3])))


@in_session
def a_scope_of_a_meta_graph(v1, session):
    x = v1.placeholder(v1.float32, [], name="x")
    with v1.name_scope("part"):
        v1.add_to_collection("out", v1.multiply(x, v1.Variable(3.0, name="w"), name="y"))
    exported = v1.train.export_meta_graph(export_scope="part")
    with v1.Graph().as_default(), v1.Session() as other:
        bound = {"$unbound_inputs_x": v1.constant(2.0)}
        v1.train.import_meta_graph(exported, import_scope="again", input_map=bound)
        initialize(v1, other)
        return other.run(v1.get_collection("out")), names(v1.global_variables())


@in_session
def initializers(v1, session):
    made = [
        v1.initializers.identity(2.0),
        v1.uniform_unit_scaling_initializer(seed=1),
        v1.initializers.he_normal(seed=2),
        v1.constant_initializer([1, 2]),
    ]
    again = [type(each).from_config(each.get_config()) for each in made]
    return session.run([each([3, 2]) for each in again]), [each.get_config() for each in made]


@in_session
def variables_as_keys_and_checked(v1, session):
    first, second = v1.Variable([[1, 2], [3, 4]]), v1.Variable(2.0)
    check = v1.assert_variables_initialized()
    initialize(v1, session)
    session.run(check)
    updated = session.run(v1.batch_scatter_update(first, [[1], [0]], [[7], [8]]))
    return updated, len({first, second, first}), session.run(second + 1, {second: 5.0})


@in_session
def moving_averages(v1, session):
    weight, x = v1.get_variable("w", initializer=4.0), v1.placeholder(v1.float32, [], name="x")
    with v1.variable_scope("averages"):
        average = v1.train.ExponentialMovingAverage(0.5, zero_debias=True)
        update = average.apply([weight, x])
    initialize(v1, session)
    session.run(weight.assign(8.0))
    for value in (1.0, 3.0):
        session.run(update, {x: value})
    values = [average.average(weight), average.average(x)]
    return session.run(values), names(values), names(v1.moving_average_variables())


EITHER_KIND = [
    names_of_scopes_and_variables,
    custom_getters_nest,
    partitioned_variables_train_and_save,
    init_from_checkpoint,
    variables_as_keys_and_checked,
    moving_averages,
]
test_programs = program_tests(
    [
        *EITHER_KIND,
        *map(with_references, EITHER_KIND),
        mistakes_in_sharing,
        partitioners,
        templates_share_variables,
        templates_when_eager,
        warm_start_with_a_new_vocabulary,
        checkpoint_files,
        a_scope_of_a_meta_graph,
        initializers,
    ]
)


def test_uninitialized_variables_fail_their_assertion():
    """TensorFlow folds the assertion away when the ranks are known."""
    v1 = thinflow.compat.v1
    with v1.Graph().as_default(), v1.Session() as session:
        v1.Variable([1.0], name="unset")
        with pytest.raises(v1.errors.FailedPreconditionError, match="unset"):
            session.run(v1.assert_variables_initialized())
