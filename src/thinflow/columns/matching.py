"""Runs the program of a regular expression on each string of a column, by backtracking.

A string that takes too many steps, or is not UTF-8, is left to RE2. So time stays linear.
"""

from __future__ import annotations

import functools

import numpy as np

from thinflow.columns import patterns
from thinflow.columns.automata import Automaton, automaton_of
from thinflow.columns.characters import MALFORMED, next_character
from thinflow.columns.patterns import ASSERT, FORK, JUMP, RUN, SAVE, WIDTH, Program
from thinflow.columns.strings import StringArray, Strings
from thinflow.compiler.native import Bytes, Ints, Texts, native
from thinflow.compiler.native.operations import append, append_item, find_byte, read_word

_NO_MATCH, _GAVE_UP = -1, -2
_STEPS_FOR_EACH_BYTE = 64
# A frame of the stack is three words: an instruction, a position, and the least position to back
# off to. With the complement of a slot in place of the instruction, it restores that slot.
_FRAME = 3
_STACK_WORDS = _FRAME << 12

Tables = tuple[Ints, Ints, Ints]
Machine = tuple[Ints, Bytes, Ints, Ints, Ints]
"""The code, ASCII tables and ranges of a program, then the stack and the slots of the groups."""
Search = tuple[Bytes, tuple[Ints, Ints, Ints], Bytes]
"""A program's first bytes, its automaton, and room for marks, which is empty if it has none."""


_automaton = functools.lru_cache(maxsize=256)(automaton_of)
_NO_AUTOMATON = Automaton(np.empty(0, np.int32), np.empty(0, np.int64), np.empty(0, np.int32))


def full_matches(program: Program, texts: StringArray) -> tuple[np.ndarray, np.ndarray]:
    """Whether each string matches as a whole, and the flat positions of those that are left."""
    column, outcomes = Strings.of(texts), np.empty(texts.size, np.int8)
    if automaton := _automaton(program, True):
        _scan_all(column.spans, *automaton, b"", outcomes)
    else:
        stack = np.empty(_STACK_WORDS, np.int64)
        _full_matches(column.spans, program.code, program.ascii, program.ranges, stack, outcomes)
    return (outcomes > 0).reshape(texts.shape), np.flatnonzero(outcomes == _GAVE_UP)


def replaced(
    program: Program, texts: StringArray, rewrite: list[bytes | int], everywhere: bool
) -> tuple[StringArray, np.ndarray]:
    """The strings with matches rewritten, and the flat positions of those that are left.

    `rewrite` has literal text, and the numbers of the groups to put in.
    """
    column, gave_up = Strings.of(texts), np.zeros(texts.size, np.bool_)
    items = [item for part in rewrite for item in (part if isinstance(part, bytes) else [~part])]
    slots = np.empty(2 * max([0, *(~item for item in items)]) + 2, np.int64)
    state = np.empty(_STACK_WORDS, np.int64), slots, np.array(items, np.int64), everywhere, gave_up
    guess = 2 * column.total_size() + column.size * len(items)
    automaton = not program.is_simple and _automaton(program, False)
    marks = np.empty(int(column.sizes().max(initial=0)) + 1 if automaton else 0, np.uint8)
    tables = program.code, program.ascii, program.ranges, program.first
    search = *tables, *(automaton or _NO_AUTOMATON), marks
    result = Strings.written(_replace_all, texts.shape, guess, column.spans, *search, *state)
    return result, np.flatnonzero(gave_up)


def _is_utf8(text: Bytes) -> bool:
    at = 0
    while at < len(text):
        if at + 8 <= len(text) and not read_word(text, at) & 0x8080808080808080:
            at += 8
        else:
            point, at = next_character(text, at)
            if point == MALFORMED:
                return False
    return True


def _is_word_byte(text: Bytes, at: int) -> bool:
    byte = text[at] if 0 <= at < len(text) else 0
    return (ord("a") <= byte | 32 <= ord("z")) | (ord("0") <= byte <= ord("9")) | (byte == ord("_"))


def _holds(kind: int, text: Bytes, at: int) -> bool:
    if kind in (patterns.TEXT_START, patterns.LINE_START):
        return at == 0 or (kind == patterns.LINE_START and text[at - 1] == ord("\n"))
    if kind in (patterns.TEXT_END, patterns.LINE_END):
        return at == len(text) or (kind == patterns.LINE_END and text[at] == ord("\n"))
    return (_is_word_byte(text, at - 1) != _is_word_byte(text, at)) == (kind == patterns.WORD_EDGE)


def _count_up_to(ranges: Ints, key: int) -> int:
    low, high = 0, len(ranges)
    while low < high:
        middle = (low + high) >> 1
        if ranges[middle] <= key:
            low = middle + 1
        else:
            high = middle
    return low


def _run(
    machine: Machine, text: Bytes, at: int, number: int, least: int, most: int
) -> tuple[int, int]:
    """Where a run of a class ends, and where its first `least` characters do, or else -1."""
    table, count, floor = machine[1][128 * number :], 0, at if least == 0 else -1
    while count < most and at < len(text):
        if text[at] < 0x80:
            if not table[text[at]]:
                break
            at += 1
        else:
            point, after = next_character(text, at)
            if not _count_up_to(machine[2], number << 32 | point) & 1:
                break
            at = after
        count += 1
        floor = at if count == least else floor
    return at, floor


def _character_before(text: Bytes, at: int) -> int:
    at -= 1
    while text[at] >> 6 == 2:
        at -= 1
    return at


def _step_back(automaton: Tables, text: Bytes, at: int, move: int) -> tuple[int, int]:
    """Where the character before `at` starts, and the move that reading it makes."""
    moves, bounds, symbols = automaton
    start, place = at - 1, text[at - 1]
    if place >= 0x80:
        start = _character_before(text, at)
        place = _count_up_to(bounds, next_character(text, start)[0]) - 1
    return start, moves[(move >> 1) + symbols[place]]


def _scan(automaton: Tables, text: Bytes, marks: Bytes) -> int:
    """Marks where matches start, if there is room, and gives whether one starts at 0."""
    at, move = len(text), 0
    while at > 0:
        start, move = _step_back(automaton, text, at, move)
        for inside in range(start + 1, at):
            append_item(marks, inside, False)
        append_item(marks, at, move & 1)
        at = start
    append_item(marks, 0, automaton[0][move >> 1] & 1)
    return automaton[0][move >> 1] & 1


@native
def _scan_all(
    texts: Texts, moves: Ints, bounds: Ints, symbols: Ints, no_marks: Bytes, outcomes: Ints
) -> None:
    """Reads two texts in turn, since each move has to wait for the one before it."""
    automaton, following = (moves, bounds, symbols), 0
    index, text, at, move = other = -1, no_marks, 0, 0
    while True:
        other_index, other_text, other_at, other_move = other
        while min(at, other_at) > 0 and text[at - 1] | other_text[other_at - 1] < 0x80:
            at, other_at = at - 1, other_at - 1
            move = moves[(move >> 1) + symbols[text[at]]]
            other_move = moves[(other_move >> 1) + symbols[other_text[other_at]]]
        if at > 0:
            at, move = _step_back(automaton, text, at, move)
        else:
            if index >= 0:
                outcomes[index] = moves[move >> 1] & 1
            if following == len(texts):
                break
            outcomes[following], text = _GAVE_UP, texts[following]
            index, at = (following, len(text)) if _is_utf8(text) else (-1, 0)
            move, following = 0, following + 1
        other = index, text, at, move
        index, text, at, move = other_index, other_text, other_at, other_move
    if other_index >= 0:
        outcomes[other_index] = _scan(automaton, other_text, no_marks)


def _match_at(machine: Machine, text: Bytes, at: int, whole: bool, steps: int) -> tuple[int, int]:
    """Where the preferred match that starts at `at` ends, and the steps that are left."""
    code, _, _, stack, slots = machine
    here, top = 0, 0
    while steps > 0 and top + _FRAME <= len(stack):
        kind, operand = code[WIDTH * here], code[WIDTH * here + 1]
        steps, passes, following = steps - 1, True, here + 1
        if kind == RUN:
            least, most = code[WIDTH * here + 2], code[WIDTH * here + 3]
            end, floor = _run(machine, text, at, operand, least, most)
            steps, passes, at = steps - (end - at), floor >= 0, end
            if passes and end > floor:
                stack[top], stack[top + 1] = following, _character_before(text, end)
                stack[top + 2] = floor
                top += _FRAME
        elif kind == FORK:
            stack[top], stack[top + 1], stack[top + 2] = code[WIDTH * here + 2], at, at
            top, following = top + _FRAME, operand
        elif kind == JUMP:
            following = operand
        elif kind == SAVE:
            if operand < len(slots):
                stack[top], stack[top + 1] = ~operand, slots[operand]
                top, slots[operand] = top + _FRAME, at
        elif kind == ASSERT:
            passes = _holds(operand, text, at)
        elif not whole or at == len(text):
            return at, steps
        else:
            passes = False
        while not passes:
            if top == 0:
                return _NO_MATCH, steps
            top -= _FRAME
            following, at = stack[top], stack[top + 1]
            passes = following >= 0
            if not passes:
                slots[~following] = at
            elif at > stack[top + 2]:
                stack[top + 1] = _character_before(text, at)
                top += _FRAME
        here = following
    return _GAVE_UP, 0


def _allowance(code: Ints, text: Bytes) -> int:
    """RE2 itself may need a step for each instruction and byte."""
    return (_STEPS_FOR_EACH_BYTE + len(code) // WIDTH) * (len(text) + 16) if _is_utf8(text) else 0


@native
def _full_matches(
    texts: Texts, code: Ints, ascii: Bytes, ranges: Ints, stack: Ints, outcomes: Ints
) -> None:
    machine = code, ascii, ranges, stack, stack[:0]
    for index, text in enumerate(texts):
        end, _ = _match_at(machine, text, 0, True, _allowance(code, text))
        outcomes[index] = 1 if end >= 0 else end


def _replace(
    machine: Machine,
    search: Search,
    text: Bytes,
    rewrite: Ints,
    everywhere: int,
    out: Bytes,
    at: int,
) -> int:
    """Appends the rewritten text to `out`, and gives the new end or `_GAVE_UP`."""
    slots, steps = machine[4], _allowance(machine[0], text)
    start, copied, last_end = 0, 0, -1
    if steps == 0:
        return _GAVE_UP
    first, automaton, marks = search
    if len(marks):
        _scan(automaton, text, marks)
    while start <= len(text):
        if len(marks):
            start = find_byte(marks[: len(text) + 1], True, start)
            if start > len(text):
                break
        else:
            while start < len(text) and not first[text[start]]:
                start += 1
        for slot in range(2, len(slots)):
            slots[slot] = 0
        end, steps = _match_at(machine, text, start, False, steps)
        if end == _GAVE_UP:
            return _GAVE_UP
        # RE2 takes no empty match straight after another match.
        if end >= 0 and end != last_end:
            at = append(out, at, text[copied:start])
            slots[0], slots[1] = start, end
            for item in rewrite:
                if item >= 0:
                    at = append_item(out, at, item)
                else:
                    at = append(out, at, text[slots[2 * ~item] : slots[2 * ~item + 1]])
            copied = last_end = end
            if not everywhere:
                break
        if end > start:
            start = end
        else:
            start += 1
            while start < len(text) and text[start] >> 6 == 2:
                start += 1
    return append(out, at, text[copied:])


@native
def _replace_all(
    texts: Texts,
    code: Ints,
    ascii: Bytes,
    ranges: Ints,
    first: Bytes,
    moves: Ints,
    bounds: Ints,
    symbols: Ints,
    marks: Bytes,
    stack: Ints,
    slots: Ints,
    rewrite: Ints,
    everywhere: int,
    gave_up: Ints,
    out: Bytes,
    offsets: Ints,
) -> int:
    machine, at = (code, ascii, ranges, stack, slots), 0
    for index, text in enumerate(texts):
        end = _replace(
            machine, (first, (moves, bounds, symbols), marks), text, rewrite, everywhere, out, at
        )
        gave_up[index] = end == _GAVE_UP
        offsets[index + 1] = at = max(at, end)
    return at
