"""The words that Python and the native driver share: of the table, the arena and the pool."""

from __future__ import annotations

import enum

from thinflow.compiler.cpu.threads import MOST_THREADS

ARENA, TABLE = 0, 1
"""The first two of a call's arrays."""
ARENA_HEADER_BYTES = 64
"""The arena's first word says where to resume, and is otherwise 0."""
FUEL = 200_000_000
"""The cycles, about a twentieth of a second, after which Python gets to handle signals."""
UNIT_WORD = 2
"""The word of the arena that says with which unit a long kernel goes on, and is otherwise 0."""
FAULT_WORD = 1
"""The word of the arena that a kernel sets if it would have left one of its buffers."""


class Header(enum.IntEnum):
    LEAST_SHARED = 0
    """The cycles from which a kernel is shared. It and the next four belong to `trials`."""
    PHASE = 1
    LEFT = 2
    """The cycles that remain of the phase."""
    BEST = 3
    RIVAL = 4
    """The least time for a cycle, in the phase before this one."""
    FUEL = 5
    """The cycles after which the driver returns at the next place where it may stop."""
    SHARES = 6
    HAS_TRIALS = 7
    KEEPS_GIL = 8
    POOL = 9
    START = 20
    """Workers read the instructions, so none is in a cache line that each call writes."""


class Phase(enum.IntEnum):
    USUAL_WAY = 0
    OTHER_WAY = 1
    REST = 2


NEVER = (1 << 63) - 1
TRIAL_CYCLES = 3_000_000
"""About a millisecond, so that a sleeping worker has time to wake."""


def first_words() -> list[int]:
    words = [0] * Header.START
    words[Header.FUEL], words[Header.LEAST_SHARED] = FUEL, SHARE_FROM_CYCLES
    words[Header.LEFT], words[Header.BEST] = TRIAL_CYCLES, NEVER
    return words


class Code(enum.IntEnum):
    """Instructions. An address is two words, and a jump's target is a position in the table."""

    RUN = 0  # next, kernel, units, cycles, the kernel's parameters
    RUN_WHOLE = 1  # Likewise, but it is never stopped between its units.
    RUN_AT_ONCE = 2  # Nor is there a stop before it.
    JUMP_IF_TRUE = 3  # target, address
    JUMP_IF_FALSE = 4  # target, address
    CHECK = 5  # unused, address
    END = 6


# Processors fetch cache lines in pairs, so words that different threads write are this far apart.
LINE = 16


class Pool(enum.IntEnum):
    """Words of the pool's state."""

    THREADS = 0
    """How many to use, or 0 if Python has to start them first."""
    ACQUIRE = 1
    RELEASE = 2
    YIELD = 3
    GET_LOCAL = 4
    ALONE_KEY = 5
    """Names a word of each thread's own, which is set if that thread is not to use the pool."""
    SAVE_THREAD = 6
    RESTORE_THREAD = 7
    NEW_INTEGER = 8
    BUSY = LINE
    FINISHED = 2 * LINE
    """How many units the workers have ever done."""
    SEATS = 3 * LINE


class Seat(enum.IntEnum):
    """Words of one thread's state."""

    RANGE = 0
    """The next unit in the low half, and the end in the high half."""
    KERNEL = 1
    BASES = 2
    PARAMETERS = 3
    GRAIN = 4
    PARTIES = 5
    ASLEEP = 6
    LOCK = 7
    NUMBER = 8
    TEAM = 9
    """How many threads the range is for: this one, and those that follow it."""


STATE_WORDS = Pool.SEATS + MOST_THREADS * LINE

SHARE_FROM_CYCLES = 6000
"""Below this, moving data between cores costs more than a second core saves."""
ALWAYS_SHARE_FROM_CYCLES = 50_000
"""Below this, that depends on how close the cores are."""
