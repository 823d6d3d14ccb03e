"""Extension types and dispatch, against TensorFlow."""

import copy
import typing

from oracle import program_tests


def masked_type(tf, base="ExtensionType"):
    class Masked(getattr(tf.experimental, base)):
        values: tf.Tensor
        mask: tf.Tensor
        label: str = "none"

        def __validate__(self):
            self.values.shape.assert_is_compatible_with(self.mask.shape)

        class Spec:
            shape = property(lambda self: self.values.shape)

    return Masked


def parts(tf, value):
    return tf.experimental.extension_type.as_dict(value)


def fields_are_converted(tf):
    class Record(tf.experimental.ExtensionType):
        pair: tuple[tf.Tensor, int]
        table: typing.Mapping[str, tf.Tensor]
        either: typing.Union[tf.RaggedTensor, tf.Tensor]  # noqa: UP007
        shape: tf.TensorShape
        dtype: tf.DType

    record = Record([[1.0], 2], {"a": 3}, tf.ragged.constant([[1], []]), [2, None], "int8")
    return parts(tf, record), tf.nest.flatten(record, expand_composites=True)


def custom_constructor(tf):
    class Price(tf.experimental.ExtensionType):
        net: tf.Tensor

        def __init__(self, gross, discount=0.5):
            self.net = gross * discount

    return parts(tf, copy.deepcopy(Price(3.0)))


def equality(tf):
    masked = masked_type(tf)
    a, b = masked([1, 2], [True, False]), masked([1, 3], [True, False])
    return a == a, a == b, a != b, a == masked([1], [True]), repr(a).partition("Masked")[2]


def through_functions_and_control_flow(tf):
    masked = masked_type(tf)

    @tf.function
    def grow(value, n):
        for _ in tf.range(n):
            if value.values[0] < 4:
                value = masked(value.values * 2, ~value.mask, value.label)
        return value

    results = [grow(masked([k, 2], [True, False]), tf.constant(3)) for k in (1, 2)]
    return [parts(tf, result) for result in results], grow.experimental_get_tracing_count()


def as_input_signature(tf):
    masked = masked_type(tf)
    spec = masked.Spec(tf.TensorSpec([None], tf.int32), tf.TensorSpec([None], tf.bool), "none")
    count = tf.function(lambda value: tf.size(value.values), input_signature=[spec])
    return count(masked([1], [True])), count(masked([1, 2], [True, True])), spec.shape


def mapped(tf):
    masked = masked_type(tf, "BatchableExtensionType")
    batch = masked([[1, 2], [3, 4]], [[True, False], [False, False]])
    return parts(tf, tf.map_fn(lambda row: masked(row.values + 1, ~row.mask), batch))


def dispatched(tf):
    masked, experimental = masked_type(tf), tf.experimental

    @experimental.dispatch_for_unary_elementwise_apis(masked)
    def unary(api_func, x):
        return masked(api_func(x.values), x.mask)

    @experimental.dispatch_for_binary_elementwise_apis(masked, masked)
    def binary(api_func, x, y):
        return masked(api_func(x.values, y.values), x.mask & y.mask)

    @experimental.dispatch_for_api(tf.stack)
    def stack(values: typing.List[masked], axis=0):  # noqa: UP006
        return masked(
            *(tf.stack([getattr(v, n) for v in values], axis) for n in ("values", "mask"))
        )

    x = masked([1.0, -2.0], [True, False])
    results = tf.abs(x), tf.cast(x, tf.int32), tf.add(x, x), tf.stack([x, x], axis=1)
    for target in (unary, binary, stack):
        experimental.unregister_dispatch_for(target)
    return [parts(tf, result) for result in results]


test_programs = program_tests(
    [
        *(fields_are_converted, custom_constructor, equality, through_functions_and_control_flow),
        *(as_input_signature, mapped, dispatched),
        lambda tf: masked_type(tf)([1, 2], [True]),
        lambda tf: masked_type(tf)([1], [True], label=3),
        lambda tf: masked_type(tf)([1]),
        lambda tf: setattr(masked_type(tf)([1], [True]), "values", 2),
        lambda tf: tf.abs(masked_type(tf)([1], [True])),
        lambda tf: type("Bad", (tf.experimental.ExtensionType,), {"__annotations__": {"x": list}}),
    ]
)
