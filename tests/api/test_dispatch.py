"""Values that are not dense tensors take over public functions."""

import pickle

import pytest

import thinflow as tf
from answers import answer
from thinflow.api import _dispatchers, _symbols
from thinflow.core import overloads
from thinflow.core.roles import Role


class Symbol:
    """Like a library's symbolic tensor, it cannot be converted and borrows the operators."""

    dtype = tf.bool

    def __array__(self, dtype=None, copy=None):
        raise TypeError("A symbol has no value.")


for _name in tf.Tensor.OVERLOADABLE_OPERATORS:
    setattr(Symbol, _name, getattr(tf.Tensor, _name))


def has_symbol(args, kwargs):
    return any(isinstance(value, Symbol) for value in tf.nest.flatten([args, kwargs]))


@pytest.fixture
def calls():
    """What a global dispatcher was handed: the function's name, and where the symbols were."""
    seen = []

    class Dispatcher(_dispatchers.GlobalOpDispatcher):
        def handle(self, op, args, kwargs):
            if not has_symbol(args, kwargs):
                return self.NOT_SUPPORTED
            seen.append((_symbols.name_of(op), [has_symbol(each, {}) for each in args], [*kwargs]))
            return Symbol()

    Dispatcher().register()
    yield seen
    overloads.global_fallbacks.pop()


@pytest.mark.parametrize(
    ("use", "expected"),
    [
        (lambda x: tf.nn.dropout(x, rate=0.5), ("nn.dropout", [True], ["rate"])),
        (lambda x: tf.concat([x, x], 0), ("concat", [True, False], [])),
        (lambda x: tf.exp(x), ("math.exp", [True], [])),
        (lambda x: tf.maximum(tf.ones([1]), x), ("math.maximum", [False, True], [])),
        (lambda x: tf.reduce_logsumexp(x), ("math.reduce_logsumexp", [True], [])),
        (lambda x: tf.image.flip_up_down(image=x), ("image.flip_up_down", [], ["image"])),
        (lambda x: tf.raw_ops.Tanh(x=x), ("raw_ops.Tanh", [], ["x"])),
        (lambda x: tf.convert_to_tensor(x), ("convert_to_tensor", [True], [])),
        (lambda x: x + 1, ("__operators__.add", [True, False], [])),
        (lambda x: 2 * x, ("math.multiply", [False, True], [])),
        (lambda x: tf.ones([1]) - x, ("math.subtract", [False, True], [])),
        (lambda x: tf.Variable(1.0) / x, ("math.truediv", [False, True], [])),
        (lambda x: x @ x, ("linalg.matmul", [True, True], [])),
        (lambda x: x < 1, ("math.less", [True, False], [])),
        (lambda x: x == 1, ("__operators__.eq", [True, False], [])),
        (lambda x: -x, ("math.negative", [True], [])),
        (lambda x: ~x, ("math.logical_not", [True], [])),
        (lambda x: x[:, 0], ("__operators__.getitem", [True, False], [])),
        (lambda x: tf.RaggedTensor.__rmul__(x, 2), ("math.multiply", [False, True], [])),
        (
            lambda x: tf.RaggedTensor.__getitem__(x, 0),
            ("__operators__.ragged_getitem", [True, False], []),
        ),
        (lambda x: tf.nest.map_structure(tf.nn.relu, [x])[0], ("nn.relu", [True], [])),
    ],
)
def test_a_global_dispatcher_gets_the_users_call_whole(calls, use, expected):
    assert isinstance(use(Symbol()), Symbol)
    assert calls == [expected]


def test_a_mistake_stays_a_mistake_beside_a_dispatcher(calls):
    with pytest.raises(ValueError, match="x and y must both"):
        tf.where([True], 1)
    assert not tf.is_tensor(Symbol())
    assert calls == []


def test_a_functions_own_dispatcher_comes_before_the_global_ones(calls):
    class Dispatcher(_dispatchers.OpDispatcher):
        def handle(self, args, kwargs):
            return args[0] if has_symbol(args, kwargs) else self.NOT_SUPPORTED

    Dispatcher().register(tf.RaggedTensor.from_row_splits)
    try:
        assert tf.RaggedTensor.from_row_splits(Symbol(), [0, 1]) is tf.RaggedTensor
    finally:
        overloads.overloads_of(tf.RaggedTensor.from_row_splits).fallbacks.pop()
    assert calls == []
    with pytest.raises(AssertionError, match="not enabled"):
        Dispatcher().register(len)


def test_a_library_gives_its_own_function_dispatch():
    @_dispatchers.add_dispatch_support(iterable_parameters=["values"])
    def total(values):
        return tf.add_n(list(values))

    _dispatchers.dispatch_for_types(total, Symbol)(len)
    assert total(iter([1, 2])).numpy() == 3
    assert total(iter([Symbol(), 1, 2])) == 3


def test_an_overload_follows_the_role_and_not_the_name():
    @overloads.overloadable(Role.UNARY)
    def twice(x):
        return tf.convert_to_tensor(x) * 2

    @overloads.overloadable()
    def exp(x):
        return tf.convert_to_tensor(x)

    rows = tf.ragged.constant([[1, 2], [3]])
    assert twice(x=rows).to_list() == [[2, 4], [6]]
    with pytest.raises(ValueError, match="cannot be used as a dense tensor"):
        exp(rows)


def test_a_type_that_converts_to_a_tensor_can_still_take_over():
    class Masked(tf.experimental.ExtensionType):
        values: tf.Tensor

        def __tf_tensor__(self, dtype=None, name=None):
            return self.values

    @tf.experimental.dispatch_for_unary_elementwise_apis(Masked)
    def unary(function, x):
        return Masked(function(x.values))

    @tf.experimental.dispatch_for_api(tf.transpose, {"a": Masked})
    def transpose(a, perm=None, conjugate=False):
        return "transposed"

    assert tf.negative(Masked([1.0])).values.numpy() == [-1.0]
    assert tf.transpose(Masked([1.0])) == "transposed"
    for target in (unary, transpose):
        tf.experimental.unregister_dispatch_for(target)
    assert tf.negative(Masked([1.0])).numpy() == tf.transpose(Masked([-1.0])).numpy() == [-1.0]


@pytest.mark.parametrize("name", ["nn.conv2d", "nn.relu", "add", "transpose", "bitwise.invert"])
def test_a_public_function_pickles_as_itself(name):
    function = _symbols.symbol_of(name)
    assert pickle.loads(pickle.dumps(function)) is function


def canonical_names(tf):
    from tensorflow.python.util.tf_export import get_canonical_name_for_symbol

    spaces = "math linalg strings debugging dtypes random nn io image signal ragged bitwise sets"
    modules = {"": tf} | {f"{space}.": getattr(tf, space) for space in spaces.split()}
    return {
        prefix + name: get_canonical_name_for_symbol(getattr(module, name))
        for prefix, module in modules.items()
        for name in dir(module)
        if name[0] != "_" and "_tf_fallback_dispatchers" in dir(getattr(module, name))
    }


def test_functions_have_dispatch_and_the_names_that_tensorflow_gives_them():
    expected = {n: c for n, c in answer(canonical_names).items() if _symbols.symbol_of(n)}
    del expected["ragged.constant"]  # It takes only Python lists.
    assert len(expected) > 500
    functions = {name: _symbols.symbol_of(name) for name in expected}
    assert [name for name, each in functions.items() if not hasattr(each, "overloads")] == []
    assert {name: _symbols.name_of(each) for name, each in functions.items()} == expected
    assert _symbols.name_of(tf.RaggedTensor) == "RaggedTensor"
    assert _symbols.symbol_of("no.such") is None
