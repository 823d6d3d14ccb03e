"""Numbers distinct keys in the order in which they first come: the heart of tables and `unique`."""

from __future__ import annotations

import itertools
import os
from collections.abc import Hashable

import numpy as np

from thinflow.columns.hashing import short_word
from thinflow.columns.strings import StringArray, Strings, is_bulk
from thinflow.compiler.native import SPAN, Bytes, Ints, Texts, native
from thinflow.compiler.native.operations import append, prefetch, read_word, wide_product

_ODD = 0x9E3779B97F4A7C15
# The top byte of a string's word is its size if the word holds all of it, and otherwise this.
_HASHED = 0xFF << 56
# A key's slot is fetched this many keys early, which hides most of a miss in the cache.
_AHEAD = 12


class Numbering:
    """Keys are strings, integers or, with a `width`, rows of either. They are never forgotten.

    It starts as a dict, and becomes a native hash table when it meets keys in bulk. It is not safe
    to add keys while another thread uses it.
    """

    def __init__(self, dtype: np.dtype, width: int | None = None) -> None:
        self._dtype, self._width = dtype, width
        self._numbers: dict[Hashable, int] = {}
        self._table: _HashTable | None = None

    def __len__(self) -> int:
        return len(self._numbers) if self._table is None else self._table.count

    def find(self, keys: StringArray) -> np.ndarray:
        """The number of each key as a flat vector, with -1 for those that are not there."""
        if table := self._table_for(keys):
            return table.find(keys)
        listed = self._listed(keys)
        found = map(self._numbers.get, listed, itertools.repeat(-1))
        return np.fromiter(found, np.int64, len(listed))

    def add(self, keys: StringArray) -> np.ndarray:
        """Like `find`, but keys that are not there get the next numbers."""
        if table := self._table_for(keys):
            return table.add(keys)
        numbers = self._numbers
        found = [numbers.setdefault(key, len(numbers)) for key in self._listed(keys)]
        return np.array(found, np.int64)

    def keys(self) -> StringArray:
        """All keys, in the order of their numbers."""
        if self._table is not None:
            return self._table.keys()
        keys = np.array(list(self._numbers), self._dtype)
        return keys if self._width is None else keys.reshape(len(keys), self._width)

    def _listed(self, keys: StringArray) -> list[Hashable]:
        if self._width is None:
            return keys.ravel().tolist()
        return list(map(tuple, keys.reshape(-1, self._width).tolist()))

    def _table_for(self, keys: StringArray) -> _HashTable | None:
        suits = self._width is None and self._dtype.kind in "Oiu"
        if self._table is None and suits and is_bulk(keys):
            table = _HashTable(self._dtype)
            if self._numbers:
                table.add(self.keys())
            self._table, self._numbers = table, {}
        return self._table


class _HashTable:
    """Open addressing, at most half full.

    A slot holds a key's word and its number plus 1. The word of an integer, or of a string of up
    to 7 bytes, is the key itself. That of a longer string is a hash, and `text` settles a match.
    """

    def __init__(self, dtype: np.dtype) -> None:
        self.dtype, self.count = dtype, 0
        # With a seed that nobody knows, no input can be made to collide.
        self.seed = int.from_bytes(os.urandom(7))
        self.slots = np.zeros(2 * 256, np.int64)
        self.entries = np.zeros(128 + 1, np.int64)
        """From position 1 on: each integer key, or where each string ends in `text`."""
        self.text = np.empty(1024 * dtype.hasobject, np.uint8)

    def find(self, keys: StringArray) -> np.ndarray:
        numbers = np.empty(keys.size, np.int64)
        held = Strings.of(keys) if self.dtype.hasobject else None
        given = keys if held is None else held.spans
        _find_all(given, self.seed, self.slots, self.entries, self.text, numbers)
        return numbers

    def add(self, keys: StringArray) -> np.ndarray:
        numbers, done = np.empty(keys.size, np.int64), 0
        held = Strings.of(keys) if self.dtype.hasobject else None
        given = (keys if held is None else held.spans).ravel()
        count = np.array([self.count])
        while True:
            state = self.seed, self.slots, self.entries, self.text, count
            try:
                done = _add_all(given, done, *state, numbers)
            finally:  # Ctrl-C may come as the call returns.
                self.count = int(count[0])
            if done == len(given):
                return numbers
            if self.count + 1 == len(self.entries):
                self._grow(4 if len(given) - done > 4 * self.count else 2)
            else:
                size = 2 * len(self.text) + int(given[done : done + 1].view(np.int64)[1])
                self.text = _enlarged(self.text, size)

    def _grow(self, factor: int) -> None:
        slots = np.zeros(factor * len(self.slots), np.int64)
        _move_slots(self.slots, self.seed, slots)
        self.slots, self.entries = slots, _enlarged(self.entries, len(slots) // 4 + 1)

    def keys(self) -> StringArray:
        if self.dtype.hasobject:  # Only bytes after these are ever written.
            return Strings.from_offsets(self.text, self.entries[: self.count + 1])
        return self.entries[1 : self.count + 1].astype(self.dtype)


def _enlarged(array: np.ndarray, size: int) -> np.ndarray:
    larger = np.empty(size, array.dtype)
    larger[: len(array)] = array
    return larger


def _scramble(word: int) -> int:
    high, low = wide_product(word, _ODD)
    return high ^ low


def _holds_strings(keys: Texts) -> bool:
    return keys.dtype == SPAN  # type: ignore[attr-defined]


def _word_of(keys: Texts, index: int, seed: int) -> int:
    key = keys[index]
    if not _holds_strings(keys):
        return key  # type: ignore[return-value]
    if len(key) < 8:
        return short_word(key) | len(key) << 56
    word = _scramble(seed + len(key))
    for at in range(0, len(key) - 8, 8):
        word = _scramble(word ^ read_word(key, at))
    return _scramble(word ^ read_word(key, len(key) - 8)) | _HASHED


def _home(word: int, seed: int, slots: Ints) -> int:
    return _scramble(_scramble(word) ^ seed) & (len(slots) - 2)


def _slot_of(
    keys: Texts, index: int, words: Ints, seed: int, slots: Ints, entries: Ints, text: Bytes
) -> int:
    """The slot that holds key `index`, or the empty one where it belongs."""
    if index + _AHEAD < len(words):
        prefetch(slots, _home(words[index + _AHEAD], seed, slots))
    word = words[index]
    slot = _home(word, seed, slots)
    while slots[slot + 1]:
        if slots[slot] == word:
            if not _holds_strings(keys) or word >= 0:
                break
            entry = slots[slot + 1]
            if text[entries[entry - 1] : entries[entry]] == keys[index]:
                break
        slot = (slot + 2) & (len(slots) - 2)
    return slot


@native
def _find_all(
    keys: Texts, seed: int, slots: Ints, entries: Ints, text: Bytes, numbers: Ints
) -> None:
    for index in range(len(keys)):
        numbers[index] = _word_of(keys, index, seed)
    for index in range(len(keys)):
        numbers[index] = slots[_slot_of(keys, index, numbers, seed, slots, entries, text) + 1] - 1


@native
def _add_all(
    keys: Texts,
    start: int,
    seed: int,
    slots: Ints,
    entries: Ints,
    text: Bytes,
    count: Ints,
    numbers: Ints,
) -> int:
    """Gives the position of the first key that there is no room for. Past it are the words."""
    for index in range(len(keys) if start == 0 else 0):
        numbers[index] = _word_of(keys, index, seed)
    for index in range(start, len(keys)):
        slot = _slot_of(keys, index, numbers, seed, slots, entries, text)
        if slots[slot + 1] == 0:
            entry, content = count[0] + 1, numbers[index]
            if entry == len(entries):
                return index
            if _holds_strings(keys):
                content = append(text, entries[entry - 1], keys[index])
                if content > len(text):
                    return index
            entries[entry], count[0] = content, entry
            slots[slot], slots[slot + 1] = numbers[index], entry
        numbers[index] = slots[slot + 1] - 1
    return len(keys)


@native
def _move_slots(old: Ints, seed: int, slots: Ints) -> None:
    for at in range(0, len(old), 2):
        if old[at + 1]:
            slot = _home(old[at], seed, slots)
            while slots[slot + 1]:
                slot = (slot + 2) & (len(slots) - 2)
            slots[slot], slots[slot + 1] = old[at], old[at + 1]
