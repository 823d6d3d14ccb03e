"""Whether the checks of earlier calls passed, which stays on the device until something asks.

Each call takes the status that the one before it gave, and assigns nothing if that has failed. So
however late the host learns of a failure, the variables are as they were when it happened.
"""

from __future__ import annotations

import atexit
import itertools
import logging
import threading
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thinflow.compiler import statistics
from thinflow.compiler.ir import Origin, Value
from thinflow.compiler.stablehlo.module import failure_of
from thinflow.core.errors import OpError
from thinflow.runtime.backends.pjrt.client import Client, DeviceArray
from thinflow.runtime.interpreter import located

_MOST_CHECKS_OF_A_PROGRAM = 1 << 20
_programs = itertools.count()


class Checks:
    """Those of one program. Its first has the number `base + 1` in a status."""

    def __init__(self, client: Client, nodes: Sequence[Value]) -> None:
        self.nodes = nodes
        self.base = next(_programs) * _MOST_CHECKS_OF_A_PROGRAM
        self.base_on_device = client.put(np.array(self.base, np.int64))


class _Failure(NamedTuple):
    error: OpError
    origin: Origin


class Streak:
    """The calls that one thread has made on one device since a failure was last reported."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.latest: Verdict | None = None
        """That of the last call with checks, unless they are known to have passed."""
        self.reported = False
        _streaks.add(self)

    def extend(self, checks: Checks, status: Sequence[DeviceArray]) -> None:
        earlier = self.latest.involved if self.latest else {}
        involved = earlier if checks.base in earlier else {**earlier, checks.base: checks}
        self.latest = Verdict(self, status, involved)

    def wait(self) -> None:
        """Raises the failure that has not been reported, if there is one."""
        if (latest := self.latest) is not None:
            latest.raise_failure(again=False)


class Verdict:
    """The status after one call."""

    def __init__(
        self, streak: Streak, status: Sequence[DeviceArray], involved: dict[int, Checks]
    ) -> None:
        self.streak, self.status, self.involved = streak, status, involved
        self._is_known = False
        self._failure: _Failure | None = None

    @property
    def has_passed(self) -> bool:
        """Whether the checks are known to have passed. It does not wait."""
        return self._is_known and self._failure is None

    def raise_failure(self, again: bool) -> None:
        """With `again`, even one that has been reported. A result of a failed call needs that."""
        streak = self.streak
        if not self._is_known:
            statistics.count("PJRT waits")
            if number := int(streak.client.get(self.status[0])):
                program, place = divmod(number - 1, _MOST_CHECKS_OF_A_PROGRAM)
                check = self.involved[program * _MOST_CHECKS_OF_A_PROGRAM].nodes[place]
                error = failure_of(check, streak.client.get(self.status[1]))
                self._failure = _Failure(error, check.origin)
            elif streak.latest is self:
                streak.latest = None
            self._is_known = True
        if self._failure is not None and (again or not streak.reported):
            streak.reported = True
            error, origin = self._failure
            raise located(type(error).of(error.message), origin)


class Streaks(threading.local):
    """The streak of each thread, for one device."""

    def __init__(self, client: Client) -> None:
        self._streak = Streak(client)

    def current(self) -> Streak:
        if self._streak.reported:
            self._streak = Streak(self._streak.client)
        return self._streak


_streaks: weakref.WeakSet[Streak] = weakref.WeakSet()


@atexit.register
def _report_unread() -> None:
    for streak in list(_streaks):
        try:
            streak.wait()
        except OpError as error:
            logging.getLogger("tensorflow").error("A call failed, and nothing read it: %s", error)
