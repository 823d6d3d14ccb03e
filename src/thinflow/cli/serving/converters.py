"""Processes that convert large JSON, which would hold the interpreter's lock in the server's own.

Each runs the pickled calls that come down its pipe, and ends when the server does.
"""

from __future__ import annotations

import asyncio
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import IO, TypeVar, cast

_Result = TypeVar("_Result")
# This much is converted in about a millisecond, which is what a trip to a process costs.
_LARGE = 32 << 10


class Converters:
    """Up to `count` processes, each started when it is first needed."""

    def __init__(self, count: int) -> None:
        self._threads = ThreadPoolExecutor(count, "thinflow-json")
        self._own = threading.local()

    async def run(self, size: int, function: Callable[..., _Result], *arguments: object) -> _Result:
        """Calls a function on about `size` bytes: in a process if they are many, and else here."""
        if size <= _LARGE:
            return function(*arguments)
        outcome = await asyncio.wrap_future(self._threads.submit(self._ask, function, arguments))
        if isinstance(outcome, Exception):
            raise outcome
        return cast(_Result, outcome)

    def _ask(self, *call: object) -> object:
        process = getattr(self._own, "process", None)
        if process is None or process.poll() is not None:
            command = [sys.executable, "-P", "-m", __name__]
            process = self._own.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
        assert process.stdin is not None and process.stdout is not None
        try:
            _send(call, process.stdin)
            return pickle.load(process.stdout)
        except BaseException:  # Half a message may be left in a pipe.
            process.kill()
            process.wait()
            raise


def _send(message: object, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def _work() -> None:
    # A signal to the whole group is for the server, whose last requests still need this process.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    while True:
        try:
            function, arguments = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        try:
            outcome = function(*arguments)
        except Exception as error:
            outcome = error
        _send(outcome, sys.stdout.buffer)
        del arguments, outcome


if __name__ == "__main__":
    _work()
