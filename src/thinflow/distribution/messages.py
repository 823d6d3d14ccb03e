"""Requests and replies between workers. A message is a header, byte strings and arrays."""

from __future__ import annotations

import collections
import concurrent.futures
import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thinflow.core.errors import exception_type_from_error_code
from thinflow.distribution import frames
from thinflow.distribution.frames import Header, Part
from thinflow.ops.control.callbacks import as_op_error

Message = tuple[Header, list[Any]]
Reply = concurrent.futures.Future[Message]
Handler = Callable[[int, Header, list[Any]], Reply | Message | None]

# An idle service looks 100 times a second, which a training step does not notice.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 2e-5, 1e-2
_FRAME, _PIECE = 0, 1


handlers: dict[str, Handler] = {}
"""By kind of request. They run on the service's thread, so one that waits gives a future."""


class Service:
    """Sends and receives on a thread of its own, so that a busy worker still answers."""

    def __init__(self, mpi: Any, communicator: Any) -> None:
        self._mpi, self._communicator = mpi, communicator
        self._outbox: collections.deque[tuple[int, bytes, list[np.ndarray]]]
        self._outbox = collections.deque()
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

    def tell(self, rank: int, kind: str, parts: Sequence[Part] = (), **header: Any) -> None:
        """Sends a request that gets no reply. Requests to one worker arrive in order."""
        self.tell_later(rank, kind, parts, **header)
        self._wake.set()

    def tell_later(self, rank: int, kind: str, parts: Sequence[Part] = (), **header: Any) -> None:
        """`tell` that takes no lock, so that a finalizer may call it."""
        self._outbox.append((rank, *frames.pack({"kind": kind, **header}, parts)))

    def ask(self, rank: int, kind: str, parts: Sequence[Part] = (), **header: Any) -> Reply:
        number = next(self._numbers)
        reply = self._replies[number] = Reply()
        self.tell(rank, kind, parts, request=number, **header)
        return reply

    def _serve(self) -> None:
        sending: list[tuple[Any, Part]] = []
        status, pause = self._mpi.Status(), _SHORTEST_PAUSE
        while not self._stopping or self._outbox or sending:
            self._wake.clear()
            while self._outbox:
                sending += self._send(*self._outbox.popleft())
            sending = [each for each in sending if not each[0].Test()]
            message = self._communicator.Improbe(tag=_FRAME, status=status)
            if message is not None:
                message.Recv(frame := np.empty(status.Get_count(), np.uint8))
                self._receive(status.Get_source(), frames.Arrival(frame))
            if message is not None or sending or self._wake.wait(pause):
                pause = _SHORTEST_PAUSE
            else:
                pause = min(pause * 1.2, _LONGEST_PAUSE)

    def _send(self, rank: int, frame: bytes, pieces: list[np.ndarray]) -> list[tuple[Any, Part]]:
        """Starts to send all of a message, and gives each request with the memory that it reads."""
        start = self._communicator.Isend
        first = start(frame, rank, _FRAME), frame
        return [first, *((start(piece, rank, _PIECE), piece) for piece in pieces)]

    def _receive(self, source: int, arrival: frames.Arrival) -> None:
        for piece in arrival.pieces:
            self._communicator.Recv(piece, source, _PIECE)
        header, parts = arrival.header, arrival.parts()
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
