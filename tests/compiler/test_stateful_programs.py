"""After every call of a random stateful program, all is as eager execution leaves it."""

import pytest
from stateful_programs import check_program


@pytest.mark.parametrize("seed", range(12))
def test_on_the_cpu(seed):
    check_program(seed, 40)


@pytest.mark.parametrize("seed", range(100, 104))
def test_on_pjrt(seed):
    check_program(seed, 12, "XLA_CPU:0")
