"""The op tables notice a lowering that fails, and a host step keeps nothing alive."""

import weakref

import pytest

import op_table
import thinflow as tf
from op_table import case, floats
from thinflow.compiler.ir import NotLowerable
from thinflow.core.graph import OPS


def declines(x):
    raise NotLowerable("it is being tested")


@pytest.mark.parametrize("lower", [declines, None, lambda x: x.shape[7]])
def test_a_row_fails_if_its_op_does_not_compile(monkeypatch, lower):
    monkeypatch.setattr(OPS["Tanh"], "lower", lower)
    monkeypatch.setattr(OPS["Tanh"], "cached_attrs", {})
    with pytest.raises((pytest.fail.Exception, IndexError, AssertionError)):
        op_table._check_compiled(case("Tanh", x=floats(3)))


def test_a_row_may_declare_a_host_step(monkeypatch):
    monkeypatch.setattr(OPS["Tanh"], "lower", declines)
    monkeypatch.setattr(OPS["Tanh"], "cached_attrs", {})
    op_table._check_compiled(case("Tanh", x=floats(3), host_steps=1))


def test_a_branch_on_the_host_keeps_no_large_tensor_of_its_last_call():
    @tf.function
    def found(x, flag):
        return tf.cond(flag, lambda: tf.where(x > 0), lambda: tf.where(x < 0))

    x = tf.one_hot(5, 1 << 19)
    memory = weakref.ref(x._value)
    assert found(x, tf.constant(True)).numpy().tolist() == [[5]]
    del x
    assert memory() is None
