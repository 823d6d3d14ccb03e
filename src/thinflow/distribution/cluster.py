"""This process as one worker of an MPI job: joining, collectives, failures and leaving."""

from __future__ import annotations

import atexit
import concurrent.futures
import functools
import hashlib
import json
import os
import socket
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thinflow.compiler.cpu import cores, threads
from thinflow.core import errors
from thinflow.core.cancellation import check_cancelled
from thinflow.core.locks import new_lock
from thinflow.distribution import frames, launch, messages
from thinflow.distribution.groups import Group, mismatch

_LABEL_BYTES = 300
# Workers reach a step's collective within a few milliseconds of each other.
_SPIN_SECONDS = 0.02


class World(Group):
    """All the workers. MPI's blocking calls cannot be left, so every wait is a poll."""

    def __init__(self) -> None:
        import mpi4py

        mpi4py.rc.finalize = False
        from mpi4py import MPI

        if problem := _unfit(MPI):
            MPI.Finalize()
            raise errors.FailedPreconditionError.of(problem)
        self._mpi: Any = MPI
        self._collectives = MPI.COMM_WORLD.Dup()
        self.rank, self.size = self._collectives.Get_rank(), self._collectives.Get_size()
        self.service = messages.Service(MPI, MPI.COMM_WORLD.Dup())
        self.error: tuple[int, str] | None = None
        """The code and the message with which every collective fails from now on."""
        self.ended: dict[int, int] = {}
        """For each worker whose program has ended, how many collectives it took part in."""
        self._turn = 0
        self._lock = new_lock()
        self._abandoned: list[Any] = []
        self._pid = os.getpid()
        messages.handlers.update(ended=self._note_end, error=self._note_error)

    def _start(self) -> None:
        own = {"host": socket.gethostname(), "claim": cores.own_claim()}
        everyone = [header for header, _ in self._gather("joining", own, (), 0)]
        self.hosts = [each["host"] for each in everyone]
        threads.share_cores([cores.Claim(*each["claim"]) for each in everyone])
        workers = [f"{host}:{rank}" for rank, host in enumerate(self.hosts)]
        config = {"cluster": {"worker": workers}, "task": {"type": "worker", "index": self.rank}}
        os.environ["TF_CONFIG"] = json.dumps(config)
        os.environ[launch.JOINED] = str(self._pid)
        self.service.start()
        atexit.register(self._leave)
        previous = sys.excepthook

        def excepthook(*failure: Any) -> None:
            previous(*failure)
            self.abort(1)

        sys.excepthook = excepthook

    def abort(self, status: int) -> None:
        """Ends every worker."""
        if os.getpid() == self._pid:
            sys.stdout.flush()
            sys.stderr.flush()
            time.sleep(0.2)  # The launcher drops the output that it has not passed on yet.
            self._mpi.COMM_WORLD.Abort(status)

    def _leave(self) -> None:
        """Goes on answering until all have ended, since others may still use its device."""
        if os.getpid() != self._pid:
            return
        for rank in range(self.size):
            self.service.tell(rank, "ended", turns=self._turn - len(self._abandoned))
        while len(self.ended) < self.size:
            time.sleep(0.005)
        self.service.stop()
        self._mpi.Finalize()

    def _note_end(self, source: int, header: dict[str, Any], parts: list[bytes]) -> None:
        self.ended[source] = header["turns"]
        for notify in when_one_ends:
            notify()

    def _note_error(self, source: int, header: dict[str, Any], parts: list[bytes]) -> None:
        self.error = self.error or (header["code"], header["message"])

    def report(self, code: int, message: str) -> None:
        """Makes the pending and the later collectives of every worker fail."""
        message = f"{task_name(self.rank)} reported an error: {message}"
        self.error = self.error or (code, message)
        for rank in range(self.size):
            self.service.tell(rank, "error", code=code, message=message)

    def _check(self, what: str, deadline: float) -> None:
        if self.error is not None:
            raise errors.exception_type_from_error_code(self.error[0]).of(self.error[1])
        check_cancelled()
        if time.monotonic() > deadline:
            raise errors.DeadlineExceededError.of(f"Timed out waiting for {what}.")

    def result(self, reply: messages.Reply, what: str, timeout: float = 0) -> messages.Message:
        """Waits for a reply, unless the cluster fails or `timeout` seconds pass. 0 is for ever."""
        deadline = time.monotonic() + (timeout or np.inf)
        while not concurrent.futures.wait([reply], 0.01).done:
            self._check(what, deadline)
        if reply.exception() is not None:  # A reported error is the cause of what follows it.
            self._check(what, np.inf)
        return reply.result()

    def _complete(
        self, start: Callable[..., Any], *buffers: Any, label: str, timeout: float
    ) -> None:
        began = time.monotonic()
        deadline = began + (timeout or np.inf)
        self._check(label, deadline)
        self._turn += 1
        request = start(*buffers)
        try:
            while not request.Test():
                self._check(label, deadline)
                for rank, turns in list(self.ended.items()):
                    if turns < self._turn:
                        ended = "it has ended without one"
                        raise mismatch({task_name(self.rank): label, task_name(rank): ended})
                if time.monotonic() - began > _SPIN_SECONDS and len(buffers[-1]) <= self.size:
                    time.sleep(2e-4)  # No data is moving: this waits for a late worker.
                else:
                    _give_way()
        except BaseException as failure:
            # MPI cannot cancel a collective, so none can follow it, and its buffers must stay.
            self._abandoned.append((request, buffers))
            if self.error is None:
                self.report(getattr(failure, "error_code", errors.ABORTED), str(failure))
            raise

    def _agree(self, label: str, size: int, timeout: float) -> np.ndarray:
        """Checks that all are in the same collective, and gives the `size` of each."""
        digest = hashlib.blake2b(label.encode(), digest_size=7).digest()
        own = np.array([int.from_bytes(digest), size], np.int64)
        all_ = np.empty((self.size, 2), np.int64)
        self._complete(self._collectives.Iallgather, own, all_, label=label, timeout=timeout)
        if (all_[:, 0] != own[0]).any():
            text = label.encode()[:_LABEL_BYTES].ljust(_LABEL_BYTES)
            texts = np.empty((self.size, _LABEL_BYTES), np.uint8)
            self._complete(self._collectives.Iallgather, text, texts, label=label, timeout=timeout)
            labels = [row.tobytes().decode(errors="replace").rstrip() for row in texts]
            raise mismatch({task_name(rank): each for rank, each in enumerate(labels)})
        return all_[:, 1]

    def _gather(
        self, label: str, header: frames.Header, arrays: Sequence[np.ndarray], timeout: float
    ) -> list[messages.Message]:
        """What each worker gives. The frames travel together, and large arrays one at a time."""
        frame, own_pieces = frames.pack(header, arrays)
        everyone, own = [], (header, list(arrays))
        with self._lock:
            sizes = self._agree(label, len(frame), timeout)
            received = np.empty(sizes.sum(), np.uint8)
            self._complete(
                lambda one, all_: self._collectives.Iallgatherv(one, [all_, sizes.tolist()]),
                frame,
                received,
                label=label,
                timeout=timeout,
            )
            for rank, each in enumerate(np.split(received, sizes.cumsum()[:-1])):
                arrival = None if rank == self.rank else frames.Arrival(each)
                spread = functools.partial(self._collectives.Ibcast, root=rank)
                for piece in arrival.pieces if arrival else own_pieces:
                    self._complete(spread, piece, label=label, timeout=timeout)
                everyone.append((arrival.header, arrival.parts()) if arrival else own)
        return everyone

    def exchange(self, label: str, arrays: Sequence[np.ndarray], timeout: float = 0) -> list[Any]:
        return [parts for _, parts in self._gather(label, {}, arrays, timeout)]

    def sum(
        self, label: str, arrays: Sequence[np.ndarray], timeout: float = 0, bytes_per_pack: int = 0
    ) -> list[np.ndarray]:
        sums = list(arrays)
        with self._lock:
            self._agree(label, 0, timeout)
            for pack in _packs(arrays, bytes_per_pack):
                flat, start = np.concatenate([arrays[index].ravel() for index in pack]), 0
                self._add_in_place(flat, label, timeout)
                for index in pack:
                    sums[index] = flat[start : start + arrays[index].size].reshape(
                        sums[index].shape
                    )
                    start += arrays[index].size
        return sums

    def _add_in_place(self, flat: np.ndarray, label: str, timeout: float) -> None:
        # MPI has no floats of two bytes.
        wide = np.float32 if flat.itemsize == 2 and flat.dtype.kind not in "iu" else flat.dtype
        reduce, step = self._collectives.Iallreduce, frames.PIECE_BYTES // flat.itemsize
        for start in range(0, len(flat), step):
            piece = flat[start : start + step].astype(wide, copy=False)
            self._complete(reduce, self._mpi.IN_PLACE, piece, label=label, timeout=timeout)
            if piece.dtype != flat.dtype:
                flat[start : start + step] = piece


def _unfit(mpi: Any) -> str | None:
    """Why the MPI library that has just started cannot carry this job, if it cannot."""
    stated, found = launch.stated_size(), mpi.COMM_WORLD.Get_size()
    if stated != found:
        return (
            f"The launcher started {stated} tasks, but MPI counts {found}, so they would not "
            "work together. Start them with the launcher of the MPI that mpi4py uses: "
            f"`mpiexec -n {stated} thinflow run program.py`, or `srun --mpi=pmi2 -n {stated} "
            "thinflow run program.py` (`--mpi=pmix` for Open MPI)."
        )
    if mpi.Query_thread() < mpi.THREAD_MULTIPLE:
        return (
            "Workers call MPI from several threads, which needs MPI_THREAD_MULTIPLE. Leave "
            "mpi4py's thread_level at 'multiple', and use a build of MPI that supports it."
        )
    return None


_give_way = getattr(os, "sched_yield", lambda: time.sleep(0))


def _packs(arrays: Sequence[np.ndarray], limit: int) -> list[list[int]]:
    """The positions of the arrays that travel together: one dtype, and up to `limit` bytes."""
    packs: list[list[int]] = []
    filling: dict[Any, tuple[list[int], int]] = {}
    for index, array in enumerate(arrays):
        pack, size = filling.get(array.dtype, ([], 0))
        if not pack or 0 < limit <= size:
            pack, size = [], 0
            packs.append(pack)
        pack.append(index)
        filling[array.dtype] = pack, size + array.nbytes
    return packs


def task_name(rank: int) -> str:
    return f"/job:worker/replica:0/task:{rank}"


when_one_ends: list[Callable[[], None]] = []


@functools.cache
def _joined() -> World | str:
    """The job, or why it cannot be joined. MPI can be started only once."""
    try:
        job = World()
    except ImportError as error:
        return f"Several workers need mpi4py, which thinflow's extra `mpi` installs: {error}"
    except errors.FailedPreconditionError as error:
        return error.message
    job._start()
    return job


def world() -> World | None:
    """The job that this process is a worker of, if any. The first call joins it."""
    if not launch.is_worker():
        return None
    if isinstance(job := _joined(), str):
        raise errors.FailedPreconditionError.of(job)
    return job
