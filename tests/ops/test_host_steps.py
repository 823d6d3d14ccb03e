"""The op tables notice a lowering that fails."""

import pytest

import op_table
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
