"""Feature columns give TensorFlow's results."""

from pathlib import Path

import numpy as np

import thinflow
from in_sessions import fetched, in_graph, in_session, initialize, names, raised
from oracle import program_tests
from thinflow.api.compat.v1.feature_column import _base


def features(v1):
    return {
        "size": [[1.0, 20.0], [3.5, -1.0], [9.0, 10.0]],
        "age": [18, 45, 70],
        "soil": [["sand", "clay"], ["", ""], ["peat", "sand"]],
        "code": v1.SparseTensor([[0, 0], [2, 0], [2, 1]], np.int64([1, 9, 1]), [3, 2]),
        "share": v1.SparseTensor([[0, 0], [2, 0], [2, 1]], [0.5, 2.0, 3.0], [3, 2]),
        "crop": ["rye", "oat", "corn"],
    }


def categorical(v1):
    made = v1.feature_column
    Path("crops.txt").write_text("oat\nrye\n")
    ages = made.bucketized_column(made.numeric_column("age"), [18, 50])
    codes = made.categorical_column_with_identity("code", 4, default_value=3)
    return [
        made.bucketized_column(made.numeric_column("size", 2), [0, 10]),
        made.categorical_column_with_vocabulary_list("soil", ["clay", "sand"], num_oov_buckets=2),
        made.categorical_column_with_vocabulary_file("crop", "crops.txt"),
        made.categorical_column_with_hash_bucket("age", 5, v1.int32),
        made.weighted_categorical_column(codes, "share"),
        made.crossed_column([ages, made.crossed_column(["crop", codes], 9)], 7),
    ]


def counting(shape, dtype=None, partition_info=None):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


@in_session
def input_layer(v1, session):
    made, variables, outputs = v1.feature_column, {}, {}
    columns = [made.numeric_column("size", [2], normalizer_fn=lambda x: x / 2), categorical(v1)[0]]
    columns += map(made.indicator_column, categorical(v1)[1:])
    columns += [
        made.embedding_column(column, 2, combiner, counting, max_norm=5.0)
        for column, combiner in zip(categorical(v1), ["mean", "sum", "sqrtn"] * 2, strict=True)
    ]
    rows = made.input_layer(features(v1), columns, ["mine"], True, variables, outputs)
    initialize(v1, session)
    owned = [names(variables[column]) for column in columns]
    return session.run(rows), rows.shape[-1], owned, names(v1.get_collection("mine")), len(outputs)


@in_session
def linear_model_trains(v1, session):
    made, variables = v1.feature_column, {}
    embedded = made.embedding_column(categorical(v1)[1], 2, initializer=counting)
    columns = [*categorical(v1), made.numeric_column("size", 2), embedded]
    sums = made.linear_model(features(v1), columns, 2, cols_to_vars=variables)
    step = v1.train.GradientDescentOptimizer(0.001).minimize(v1.reduce_sum((sums - [1, 2]) ** 2))
    initialize(v1, session)
    session.run(step), session.run(step)
    return session.run(sums), sorted(names(v1.model_variables())), names(variables["bias"])


@in_session
def shared_and_restored_embeddings(v1, session):
    made = v1.feature_column
    with v1.Graph().as_default(), v1.Session() as other:
        v1.get_variable("old", initializer=counting([4, 2]))
        initialize(v1, other)
        path = v1.train.Saver().save(other, "./old")
    pair = [made.categorical_column_with_hash_bucket(key, 4) for key in ("soil", "crop")]
    columns = made.shared_embedding_columns(pair, 2, "sum", None, None, path, "old")
    rows = made.input_layer(features(v1), columns)
    initialize(v1, session)
    return session.run(rows), names(v1.global_variables())


@fetched
def parsed_examples(v1):
    made = v1.feature_column
    columns = [made.numeric_column("size", [2], 7), made.indicator_column(categorical(v1)[1])]
    example = v1.train.Example(features={"feature": {"soil": {"bytes_list": {"value": [b"sand"]}}}})
    spec = made.make_parse_example_spec(columns)
    return made.input_layer(v1.parse_example([example.SerializeToString()], spec), columns)


@in_graph
def specs_and_mistakes(v1):
    made = v1.feature_column
    number, words = made.numeric_column("a"), made.categorical_column_with_hash_bucket("a", 3)
    sequence = made.sequence_categorical_column_with_identity("code", 10)
    mistakes = [
        (made.make_parse_example_spec, [number, words]),
        (made.input_layer, {"a": ["x"]}, [words]),
        (made.input_layer, {}, [number]),
        (made.input_layer, {"a": 1.0}, [number]),
        (made.input_layer, {"a": [1]}, [made.indicator_column(words)]),
        (made.input_layer, features(v1), [made.indicator_column(sequence)]),
        (made.bucketized_column, number, [2, 1]),
        (made.crossed_column, [words, "b"], 5),
        (made.numeric_column, "a", [2], [1, 2, 3]),
        (made.numeric_column, "a", [1], 0.5, v1.int32),
        (made.categorical_column_with_vocabulary_list, "a", ["x", "x"]),
        (made.categorical_column_with_identity, "a", 3, 3),
        (made.embedding_column, words, 0),
    ]
    specs = made.make_parse_example_spec(categorical(v1)[:3] + categorical(v1)[4:5])
    return [raised(*each) for each in mistakes], specs, names(categorical(v1))


class Layer:
    """What a state manager needs of a Keras 2 layer."""

    def __init__(self, tf):
        self.tf, self._resources = tf, {}

    def add_weight(self, name, shape, dtype, initializer, **options):
        return self.tf.Variable(initializer(shape))

    def _track_trackable(self, variable, name):
        return variable


def _internals(tf):
    return _base if tf is thinflow else tf.__internal__.feature_column


def sequences_when_eager(tf):
    made, inner = tf.feature_column, _internals(tf)
    places, shape = [[0, 0], [0, 1], [2, 0]], [3, 2]
    given = {
        "words": tf.SparseTensor(places, ["a", "b", "z"], shape),
        "ids": tf.SparseTensor(places, np.int64([2, 0, 1]), shape),
        "numbers": tf.SparseTensor(places, [1.0, 2.0, 3.0], shape),
    }
    words = made.sequence_categorical_column_with_vocabulary_list("words", ["a", "b"])
    columns = [
        made.indicator_column(words),
        made.indicator_column(made.sequence_categorical_column_with_hash_bucket("words", 3)),
        made.embedding_column(
            made.sequence_categorical_column_with_identity("ids", 3), 2, "sum", counting
        ),
        made.sequence_numeric_column("numbers", default_value=-1.0),
    ]
    cache, state = inner.FeatureTransformationCache(given), inner.StateManager(Layer(tf), True)
    for column in columns:
        column.create_state(state)
    return [tuple(column.get_sequence_dense_tensor(cache, state)) for column in columns]


def configs_and_newer_names(tf):
    @in_session
    def program(v1, session):
        made, inner = tf.feature_column, _internals(tf)
        with tf.io.TFRecordWriter("words.tfrecord.gz", "GZIP") as writer:
            writer.write(b"oat")
        packed = made.categorical_column_with_vocabulary_file("crop", "words.tfrecord.gz", 1)
        columns = [*categorical(v1), made.embedding_column(packed, 3)]
        columns.append(made.sequence_categorical_column_with_vocabulary_file("crop", "crops.txt"))
        configs = list(map(inner.serialize_feature_column, columns))
        again = [
            inner.serialize_feature_column(inner.deserialize_feature_column(c)) for c in configs
        ]
        shared = made.shared_embeddings([packed], 2, initializer=counting)[0]
        cache = inner.FeatureTransformationCache(features(v1))
        rows = shared.get_dense_tensor(cache, None)
        initialize(v1, session)
        return configs, again == configs, session.run(rows), len(v1.global_variables())

    return program(tf)


def sparse_input_of_unknown_rank(tf):
    @in_session
    def program(v1, session):
        made, given = v1.feature_column, features(v1)
        parts = {
            key: [v1.placeholder(d) for d in (v1.int64, given[key].dtype, v1.int64)]
            for key in ("code", "share")
        }
        fed = {key: v1.SparseTensor(*each) for key, each in parts.items()}
        codes = made.weighted_categorical_column(
            made.categorical_column_with_identity("code", 10), "share"
        )
        columns = [
            made.embedding_column(codes, 2, initializer=counting),
            made.indicator_column(codes),
        ]
        results = made.input_layer(fed, columns), made.linear_model(fed, [codes])
        initialize(v1, session)
        return session.run(results, {fed[key]: session.run(given[key]) for key in fed})

    return program(tf)


test_programs = program_tests(
    [
        input_layer,
        linear_model_trains,
        shared_and_restored_embeddings,
        parsed_examples,
        specs_and_mistakes,
        sequences_when_eager,
        configs_and_newer_names,
        sparse_input_of_unknown_rank,
    ]
)
