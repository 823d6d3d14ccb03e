"""Converted code that does not branch on a tensor means what it meant."""

import contextlib
import functools
import importlib
import linecache
import sys
import textwrap
import traceback

import pytest

import thinflow as tf

COUNTER = 0


def loops_with_else(n):
    log = []
    for i in range(n):
        for j in range(i):
            if j == 2:
                break
            if j == 0:
                continue
            log.append((i, j))
        else:
            log.append("whole")
            continue
        while i:
            i -= 1
            if i == 1:
                break
        else:
            return log, "early"
    return log


def try_in_all_its_forms(n):
    log = []
    for i in range(n):
        try:
            if i == 1:
                continue
            if i == 2:
                raise KeyError(i)
            if i == 4:
                return log
        except KeyError as error:
            log.append(error.args)
        else:
            log.append("else")
        finally:
            log.append("finally")
    return None


def jump_out_of_finally(n):
    for i in range(n):
        try:
            raise ValueError
        finally:
            if i < 2:
                continue  # noqa: B012
            return i  # noqa: B012


def cancelled_return(n):
    @contextlib.contextmanager
    def failing():
        yield
        raise OSError

    try:
        with failing():
            if n:
                return "first"
    except OSError:
        n += 1
    return n


def bare_raise(n):
    try:
        try:
            {}[n]
        except KeyError:
            if n:
                raise
    except KeyError as error:
        return error.args


def walrus(n):
    items, log = iter(range(n, -1, -1)), []
    while (item := next(items)) and (twice := 2 * item):
        if item == 2:
            continue
        if (half := twice // 4) > 0:
            log.append([last := half + k for k in range(2)] + [last])
    return log, item


def matching(n):
    for value in (n, [n, 1, 2], {"k": n, "other": 0}):
        match value:
            case 0:
                continue
            case [first, *rest] if first > 1:
                return rest
            case {"k": found, **others}:
                return found, others


def exception_groups(n):
    log = []
    try:
        raise ExceptionGroup("both", [KeyError(n), OSError()])
    except* KeyError as group:
        if n:
            log.append(len(group.exceptions))
    except* OSError:
        log.append("os")
    return log


def scopes(n):
    global COUNTER
    COUNTER, total = 0, 0

    def add(k=n):
        """Kept."""
        nonlocal total
        if k:
            total += k

    for i in range(n):
        if i:
            COUNTER += 1
            add()
    late = [lambda: i for i in range(n)]  # noqa: B023
    return COUNTER, total, [f() for f in late], add.__doc__, add.__qualname__


def own_variables(n):
    a: int = 1
    if n:
        b: str
        b = "b"
        return sorted(locals()), eval("a + n"), b
    return dir()


def deleting(n):
    x = a = 1
    if n:
        del x
        import os.path as a
    try:
        return x, a
    except UnboundLocalError:
        return a.__name__


def unbound_in_a_block(n):
    if n > 1:
        x = 1
    try:
        for _ in range(2):
            return x
    except UnboundLocalError:
        return "unbound"


def operators(n):
    log = []

    def note(value):
        log.append(value)
        return value

    values = note(n) and note("") or note([]), not note(n), 0 < note(n) < note(3) <= note(n + 1)
    return values, note(1) if n else note(2), f"{n and 'x'!r:>{n or 4}}", log


def generators(n):
    def evens():
        for i in range(n):
            if i % 2 == 0:
                yield i

    items = iter(range(10))
    for item in items:
        if item >= n:
            break
    return list(evens()), next(items), sum(i for i in range(n) if i)


class Base:
    def describe(self, n):
        return ["base", n]


class Derived(Base):
    __scale = 2

    def describe(self, n):
        __local = 0
        if n:
            __local = self.__own = self.__scale * n
            return super().describe(__local) + [Derived.__name__, sorted(vars(self))]
        return n or super().describe(__local)

    __call__ = describe


def classes(n):
    if n >= 0:

        class Local(Derived):
            size = n and 1
            double = size and size * 2

            def describe(self, n):
                return super().describe(n) if n else None

    return Local().describe(n), Derived()(n), Local.double, Local.__qualname__


def decorated(n):
    def twice(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function(*args, **kwargs) * 2

        return wrapper

    @twice
    def inner(a, /, b=2, *, c=3):
        return a + b + c if a else 0

    return inner(n, c=1), functools.partial(inner, b=n)(1)


def recursive(n):
    if n < 2:
        return n
    return recursive(n - 1) + recursive(n - 2)


# fmt: off
first, second, nested = (lambda n: n or "a"), (lambda n: n and "b"), (lambda k: lambda n: n or k)
def string_with_no_indent(n):
    return """
text""" if n else \
None
# fmt: on

FUNCTIONS = [
    *(loops_with_else, try_in_all_its_forms, jump_out_of_finally, cancelled_return, bare_raise),
    *(walrus, matching, exception_groups, scopes, own_variables, deleting, unbound_in_a_block),
    *(operators, generators, classes, decorated, recursive, string_with_no_indent),
    *(first, second, nested("c")),
]


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_python_keeps_its_meaning(function):
    converted = tf.autograph.to_graph(function)
    assert converted is not function
    results = []
    tf.function(lambda: results.extend(map(converted, range(7))))()
    assert results == [function(n) for n in range(7)]


def run_cell(source, name):
    """Runs text as a notebook does: its lines are known to `linecache` alone."""
    source = textwrap.dedent(source)
    linecache.cache[name] = len(source), None, source.splitlines(True), name
    namespace = {"tf": tf, "__name__": "__main__"}
    exec(compile(source, name, "exec"), namespace)
    return namespace


def test_a_notebook_cell_is_converted():
    cell = run_cell("@tf.function\ndef f(x):\n  return x if x > 0 else -x", "<ipython-input-1>")
    assert cell["f"](tf.constant(-2)) == 2


def test_the_newest_syntax_is_converted():
    header = "def f[T](x: T) -> T:\n  type A = list[T]"
    if sys.version_info < (3, 12):
        header = "def f(x, *rest: *tuple[int]):"
    cell = run_cell(f"{header}\n  if x < 0:\n    x = -x\n  return x", "<ipython-input-2>")
    assert tf.function(cell["f"])(tf.constant(-2)) == 2


def test_a_function_with_no_source_runs_as_it_is():
    namespace = {}
    exec("def f(x):\n  return x + 1\ndef g(x):\n  return x if x > 0 else -x", namespace)
    assert tf.function(namespace["f"])(tf.constant(1)) == 2
    with pytest.raises(TypeError, match="source"):
        tf.function(namespace["g"])(tf.constant(1))


def test_a_file_edited_after_its_import_does_not_change_the_function(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    path = tmp_path / "edited_module.py"
    path.write_text("def f(x):\n    return abs(x) + 1\n")
    module = importlib.import_module("edited_module")
    path.write_text("def f(x):\n    return abs(x) - 100\n")
    assert tf.function(module.f)(tf.constant(1)) == 2
    assert tf.function(importlib.reload(module).f)(tf.constant(1)) == -99


def test_a_traceback_has_the_users_lines_and_few_of_ours():
    def helper(x):
        for _ in tf.range(3):
            if x > 0:
                x = tf.matmul(tf.ones([2, 3]), tf.ones([2, 3]))
        return x

    with pytest.raises(ValueError) as caught:
        tf.function(lambda x: helper(x))(tf.constant(1.0))
    frames = traceback.extract_tb(caught.value.__traceback__)
    theirs = [(frame.name, frame.line) for frame in frames if frame.filename == __file__]
    assert [name for name, _ in theirs[1:]] == ["<lambda>", "helper"]
    assert "tf.matmul" in theirs[-1][1]
    assert len(frames) - len(theirs) <= 2
