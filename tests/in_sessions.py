"""Turns a program for TensorFlow 1 into one that `oracle` can run on both libraries."""

import contextlib
import functools
import os
import tempfile


@contextlib.contextmanager
def in_new_folder():
    before = os.getcwd()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        try:
            yield
        finally:
            os.chdir(before)


def in_graph(program):
    """Runs `program(v1)` in a new graph and a new folder, with `v1` for `tf.compat.v1`."""

    @functools.wraps(program)
    def run(tf):
        with in_new_folder(), tf.Graph().as_default():
            try:
                return program(tf.compat.v1)
            except Exception as error:
                # Otherwise a mistake in a program would pass, by failing on both sides.
                raise AssertionError(f"{tf.__name__} raised {error!r}") from error
            finally:
                tf.compat.v1.summary.FileWriterCache.clear()

    return run


def in_session(program):
    """Runs `program(v1, session)` as `in_graph` does."""

    @functools.wraps(program)
    def run(v1):
        with v1.Session() as session:
            return program(v1, session)

    return in_graph(run)


def initialize(v1, session):
    variables = v1.global_variables_initializer(), v1.local_variables_initializer()
    session.run([*variables, v1.tables_initializer()])


def fetched(build):
    """A program that gives the values of the tensors that `build(v1)` makes."""

    def run(v1, session):
        tensors = build(v1)
        initialize(v1, session)
        return session.run(tensors)

    program = in_session(run)
    line = build.__code__.co_firstlineno
    program.__name__ = f"line_{line}" if build.__name__ == "<lambda>" else build.__name__
    return program


def with_references(program):
    """The same program, with the reference variables of TensorFlow 1."""

    def run(tf):
        tf.compat.v1.disable_resource_variables()
        try:
            return program(tf)
        finally:
            tf.compat.v1.enable_resource_variables()

    run.__name__ = f"{program.__name__}_with_references"
    return run


def names(items):
    return [item.name for item in items]


def raised(function, *arguments, **keywords):
    """The name of the class of what a call raises."""
    try:
        function(*arguments, **keywords)
    except Exception as error:
        return type(error).__name__
    return None
