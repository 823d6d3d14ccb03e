"""Requests and replies between workers. A message is a JSON header and some byte strings."""

from __future__ import annotations

import collections
import concurrent.futures
import itertools
import json
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thinflow.core.errors import exception_type_from_error_code
from thinflow.formats import protos
from thinflow.formats.tensors import array_from_proto, array_to_proto
from thinflow.ops.control.callbacks import as_op_error

Message = tuple[dict[str, Any], list[bytes]]
Reply = concurrent.futures.Future[Message]
Handler = Callable[[int, dict[str, Any], list[bytes]], Reply | Message | None]

# An idle service looks 100 times a second, which a training step does not notice.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 2e-5, 1e-2


def encode(header: dict[str, Any], parts: Sequence[bytes] = ()) -> bytes:
    text = json.dumps([header, [len(part) for part in parts]]).encode()
    return b"".join([len(text).to_bytes(8, "little"), text, *parts])


def decode(data: memoryview) -> Message:
    start = 8 + int.from_bytes(data[:8], "little")
    header, sizes = json.loads(bytes(data[8:start]))
    edges = itertools.accumulate(sizes, initial=start)
    return header, [bytes(data[begin:end]) for begin, end in itertools.pairwise(edges)]


def array_to_bytes(array: np.ndarray) -> bytes:
    return array_to_proto(array).SerializeToString()


def array_from_bytes(data: bytes) -> np.ndarray:
    return array_from_proto(protos.TensorProto.FromString(data))


handlers: dict[str, Handler] = {}
"""By kind of request. They run on the service's thread, so one that waits gives a future."""


class Service:
    """Sends and receives on a thread of its own, so that a busy worker still answers."""

    def __init__(self, mpi: Any, communicator: Any) -> None:
        self._mpi, self._communicator = mpi, communicator
        self._outbox: collections.deque[tuple[int, bytes]] = collections.deque()
        self._replies: dict[int, Reply] = {}
        self._numbers = itertools.count()
        self._wake = threading.Event()
        self._stopping = False
        self._thread = threading.Thread(target=self._serve, name="thinflow-cluster", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Sends what is waiting, and ends the thread."""
        self._stopping = True
        self._wake.set()
        self._thread.join()

    def tell(self, rank: int, kind: str, parts: Sequence[bytes] = (), **header: Any) -> None:
        """Sends a request that gets no reply. Requests to one worker arrive in order."""
        self.tell_later(rank, kind, parts, **header)
        self._wake.set()

    def tell_later(self, rank: int, kind: str, parts: Sequence[bytes] = (), **header: Any) -> None:
        """`tell` that takes no lock, so that a finalizer may call it."""
        self._outbox.append((rank, encode({"kind": kind, **header}, parts)))

    def ask(self, rank: int, kind: str, parts: Sequence[bytes] = (), **header: Any) -> Reply:
        number = next(self._numbers)
        reply = self._replies[number] = Reply()
        self.tell(rank, kind, parts, request=number, **header)
        return reply

    def _serve(self) -> None:
        sending: list[tuple[Any, bytes]] = []
        status, pause = self._mpi.Status(), _SHORTEST_PAUSE
        while not self._stopping or self._outbox or sending:
            self._wake.clear()
            while self._outbox:
                rank, data = self._outbox.popleft()
                sending.append((self._communicator.Isend(data, rank), data))
            sending = [each for each in sending if not each[0].Test()]
            message = self._communicator.Improbe(status=status)
            if message is not None:
                buffer = bytearray(status.Get_count())
                message.Recv(buffer)
                self._receive(status.Get_source(), *decode(memoryview(buffer)))
            if message is not None or sending or self._wake.wait(pause):
                pause = _SHORTEST_PAUSE
            else:
                pause = min(pause * 1.2, _LONGEST_PAUSE)

    def _receive(self, source: int, header: dict[str, Any], parts: list[bytes]) -> None:
        kind = header["kind"]
        if kind == "reply":
            self._replies.pop(header["to"]).set_result((header, parts))
        elif kind == "failure":
            error = exception_type_from_error_code(header["code"]).of(header["message"])
            self._replies.pop(header["to"]).set_exception(error)
        else:
            reply = Reply()
            try:
                result = handlers[kind](source, header, parts)
                if isinstance(result, concurrent.futures.Future):
                    reply = result
                else:
                    reply.set_result(result or ({}, []))
            except Exception as error:
                reply.set_exception(error)
            if "request" in header:
                reply.add_done_callback(lambda _: self._answer(source, header["request"], reply))

    def _answer(self, rank: int, number: int, reply: Reply) -> None:
        try:
            header, parts = reply.result()
        except Exception as failure:
            error = as_op_error(failure)
            self.tell(rank, "failure", to=number, code=error.error_code, message=error.message)
        else:
            self.tell(rank, "reply", parts, to=number, **header)
