"""Random programs give the same results on tensors as Python gives on numbers."""

import linecache
import random

import pytest

import thinflow as tf

NAMES = "abc"


def expression(rng):
    left, right = rng.choice(NAMES), rng.choice([*NAMES, "1", "2"])
    plain = f"({left} {rng.choice('+-*')} {right}) % 7"
    return plain if rng.random() < 0.8 else f"{plain} if {condition(rng)} else {left}"


def condition(rng):
    def test():
        return f"{rng.choice(NAMES)} {rng.choice(['<', '>', '==', '!='])} {rng.randrange(6)}"

    return rng.choice([test(), test(), f"{test()} and not {test()}", f"1 < {test()} or {test()}"])


def block(rng, depth, in_loop):
    lines = []
    for _ in range(rng.randint(1, 3)):
        kind = rng.choice(["set", "if", "if", "for", "while"] if depth else ["set"])
        if kind == "set":
            lines.append(f"{rng.choice(NAMES)} = {expression(rng)}")
            continue
        if kind == "if":
            lines.append(f"if {condition(rng)}:")
        elif kind == "for":
            lines.append(f"for i{depth} in range({rng.choice(NAMES)} % 4):")
        else:
            lines += [f"n{depth} = {rng.choice(NAMES)} % 4", f"while n{depth} > 0:"]
            lines.append(f" n{depth} -= 1")
        lines += [f" {line}" for line in block(rng, depth - 1, in_loop or kind != "if")]
        if rng.random() < 0.4:
            lines += ["else:", *(f" {line}" for line in block(rng, depth - 1, in_loop))]
    jumps = [f"return {expression(rng)}, b", *["break", "continue"] * in_loop]
    return lines + [rng.choice(jumps)] * (depth < 3 and rng.random() < 0.35)


@pytest.mark.parametrize("seed", range(20))
def test_random_control_flow(seed):
    rng = random.Random(seed)
    lines = [*block(rng, 3, False), "return a + c, b"]
    source = "def f(a, b, c):\n" + "".join(f" {line}\n" for line in lines)
    name, namespace = f"<program {seed}>", {}
    linecache.cache[name] = len(source), None, source.splitlines(True), name
    exec(compile(source, name, "exec"), namespace)
    traced = tf.function(namespace["f"])
    for _ in range(6):
        numbers = [rng.randrange(7) for _ in NAMES]
        results = traced(*map(tf.constant, numbers))
        assert tuple(map(int, results)) == namespace["f"](*numbers), source
