"""What TensorFlow Probability relies on in TensorFlow's classes and private functions."""

import importlib

import numpy as np

from oracle import program_tests
from thinflow.dropin import private as tables


def private(tf, path):
    if tf.__name__ == "thinflow":
        return tables.module(path)
    return importlib.import_module(f"tensorflow.{path}")


def specs_compare_their_parts_by_mangled_names(tf):
    spec = tf.TensorSpec([None])
    parts = [{"loc": tf.TensorSpec(shape), "rank": (1,)} for shape in ([None], [None], [2], [2, 2])]
    keys = [spec._TypeSpec__make_cmp_key(each) for each in parts]
    compatible = [spec._TypeSpec__is_compatible(parts[0], each) for each in parts]
    return [key == keys[0] for key in keys], len(set(keys)), compatible


def a_conversion_function_may_give_a_composite(tf):
    class Rows:
        pass

    tf.register_tensor_conversion_function(Rows, lambda *_, **__: tf.ragged.constant([[1], []]))
    return private(tf, "python.framework.ops").convert_to_tensor_or_composite(Rows()).to_list()


def shapes_that_do_not_broadcast(tf):
    try:
        return tf.broadcast_static_shape(tf.TensorShape([3]), tf.TensorShape([4]))
    except ValueError as error:
        return str(error).startswith("Incompatible shapes for broadcasting")


def a_hint_converts_an_array_whose_values_it_keeps(tf):
    hints = tf.bool, tf.int32
    return [tf.convert_to_tensor(np.eye(2), dtype_hint=hint) for hint in hints]


def a_test_case_overrides_its_session(tf):
    class Case(tf.test.TestCase):
        def session(self):
            return super().session()

    case = Case()
    with case.cached_session() as session:
        rows = case._GetNdArray([[1], [2, 3]]).tolist()
        return session.run(tf.constant(1)), case._GetNdArray(tf.constant([2.0])), rows


test_programs = program_tests(
    [
        specs_compare_their_parts_by_mangled_names,
        a_conversion_function_may_give_a_composite,
        shapes_that_do_not_broadcast,
        a_hint_converts_an_array_whose_values_it_keeps,
        a_test_case_overrides_its_session,
    ]
)
