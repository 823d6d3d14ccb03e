"""`tf.test.TestCase`."""

from __future__ import annotations

import contextlib
import io
import random
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from thinflow.api.compat.v1._graphs import reset_default_graph
from thinflow.api.random import set_seed
from thinflow.api.test._arrays import ArrayAssertions
from thinflow.core.context import context
from thinflow.core.device_names import DeviceSpec
from thinflow.core.errors import InvalidArgumentError, OpError

# Seeded tests that were written for TensorFlow expect the streams of its default seed.
_SEED = 87654321


class _Captured(io.StringIO):
    def contents(self) -> str:
        return self.getvalue()


class TestCase(ArrayAssertions):
    """An `absltest.TestCase` that seeds random numbers and has assertions on tensors."""

    def __init__(self, methodName: str = "runTest") -> None:
        super().__init__(methodName)
        self._folder: str | None = None
        self._cached_session: Any = None

    def setUp(self) -> None:
        super().setUp()
        random.seed(_SEED)
        np.random.seed(_SEED)
        reset_default_graph()
        set_seed(_SEED)

    def tearDown(self) -> None:
        self._cached_session = None
        super().tearDown()

    def get_temp_dir(self) -> str:
        """A folder that is removed when the test ends."""
        self._folder = self._folder or self.enterContext(tempfile.TemporaryDirectory())
        return self._folder

    @contextlib.contextmanager
    def session(
        self, graph: Any = None, config: Any = None, use_gpu: bool = True, force_gpu: bool = False
    ) -> Iterator[Any]:
        """A new default session, or when eager an object whose `run` evaluates."""
        if force_gpu:
            raise InvalidArgumentError.of("force_gpu needs a GPU, and there is none.")
        if context.graph is None:
            yield _EagerSession(self)
            return
        from thinflow.api.compat.v1._sessions import Session

        with Session(graph=graph, config=config) as session:
            yield session

    @contextlib.contextmanager
    def cached_session(
        self, graph: Any = None, config: Any = None, use_gpu: bool = True, force_gpu: bool = False
    ) -> Iterator[Any]:
        """Like `session`, but one session serves the whole test."""
        if force_gpu or context.graph is None:
            with TestCase.session(self, graph, config, use_gpu, force_gpu) as session:
                yield session
            return
        from thinflow.api.compat.v1._sessions import Session

        if self._cached_session is None:
            self._cached_session = Session(graph=graph, config=config)
            self.addCleanup(self._cached_session.close)
        with self._cached_session.graph.as_default(), self._cached_session.as_default() as session:
            yield session

    def test_session(
        self, graph: Any = None, config: Any = None, use_gpu: bool = True, force_gpu: bool = False
    ) -> contextlib.AbstractContextManager[Any]:
        """The older name of `cached_session`, or with a graph of `session`."""
        if self._testMethodName == "test_session":
            self.skipTest("It is no test, in spite of its name.")
        opened = TestCase.cached_session if graph is None else TestCase.session
        return opened(self, graph, config, use_gpu, force_gpu)

    @contextlib.contextmanager
    def captureWritesToStream(self, stream: Any) -> Iterator[Any]:
        """Collects what goes to standard output or error. `contents()` gives it."""
        redirect: Any = (
            contextlib.redirect_stdout if stream is sys.stdout else contextlib.redirect_stderr
        )
        with redirect(_Captured()) as captured:
            yield captured

    @contextlib.contextmanager
    def assertRaisesWithPredicateMatch(  # type: ignore[override]
        self, exception_type: Any, expected_err_re_or_predicate: str | Callable[[Any], object]
    ) -> Iterator[None]:
        """The block raises this type, and the error matches a pattern or satisfies a function."""
        with self.assertRaises(exception_type) as caught:
            yield
        error, expected = caught.exception, expected_err_re_or_predicate
        matches = expected(error) if callable(expected) else re.search(expected, str(error))
        self.assertTrue(matches, f"The exception {error!r} does not match {expected!r}.")

    def assertRaisesOpError(self, expected_err_re_or_predicate: str) -> Any:
        """`assertRaisesWithPredicateMatch` for any of `tf.errors`."""
        return self.assertRaisesWithPredicateMatch(OpError, expected_err_re_or_predicate)

    def assertProtoEquals(
        self, expected_message_maybe_ascii: Any, message: Any, msg: Any = None
    ) -> None:
        """A protocol buffer equals another, which may be given in the text format."""
        from google.protobuf import text_format

        expected = expected_message_maybe_ascii
        if isinstance(expected, str | bytes):
            expected = text_format.Parse(expected, type(message)())
        self.assertMultiLineEqual(str(expected), str(message), msg)

    def assertDeviceEqual(self, device1: str, device2: str, msg: Any = None) -> None:
        """Two names mean the same device."""
        self.assertEqual(*(DeviceSpec.from_string(name or "") for name in (device1, device2)), msg)  # type: ignore[call-arg]

    assertItemsEqual = ArrayAssertions.assertCountEqual


class _EagerSession:
    def __init__(self, case: TestCase) -> None:
        self.run = case.evaluate
