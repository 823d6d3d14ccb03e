"""The sorted table that holds a checkpoint's index: LevelDB's blocks, index block and footer.

Every block is checked against its checksum before it is used, and no size that a file states is
believed beyond what the file's own length allows.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from thinflow.formats import filesystem, varint
from thinflow.formats.damage import HEAD_SIZE, checksum, damaged, masked, refuse_lfs_pointer

MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)
_FOOTER_SIZE = 48
_TRAILER_SIZE = 5
_PLAIN, _SNAPPY = 0, 1
_BLOCK_SIZE = 256 << 10
_RESTART_INTERVAL = 16
# Snappy's longest copy makes 64 bytes out of 3.
_MAX_EXPANSION = 22
# Writers start a key afresh every 16 entries, so keys come to at most 16 times their block.
_MAX_KEY_EXPANSION = 256

Entry = tuple[bytes, bytes]


def is_table(path: str) -> bool:
    """Whether a file ends as a table does."""
    with filesystem.open_for_reading(path) as file:
        file.seek(max(file.seek(0, os.SEEK_END) - len(MAGIC), 0))
        return file.read() == MAGIC


def read_table(file: BinaryIO, path: str) -> Iterator[Entry]:
    """The keys and values in order, with one block in memory at a time."""
    size = file.seek(0, os.SEEK_END)
    try:
        file.seek(max(size - _FOOTER_SIZE, 0))
        footer = file.read(_FOOTER_SIZE)
        if len(footer) < _FOOTER_SIZE or not footer.endswith(MAGIC):
            file.seek(0)
            refuse_lfs_pointer(file.read(HEAD_SIZE), path)
            raise ValueError("it does not end as a checkpoint's table does")
        _, position = varint.decode(footer, varint.decode(footer, 0)[1])
        end = 0
        for _, handle in _entries(_read_block(file, size, footer[position:])):
            if varint.decode(handle, 0)[0] < end:
                raise ValueError("its blocks overlap")
            block, end = _read_block(file, size, handle), file.tell()
            yield from _entries(block)
    except ValueError as error:
        raise damaged(path, str(error)) from None


def _read_block(file: BinaryIO, file_size: int, handle: bytes) -> bytes:
    offset, position = varint.decode(handle, 0)
    size, _ = varint.decode(handle, position)
    if offset + size + _TRAILER_SIZE > file_size:
        raise ValueError("a block lies past the end of the file")
    file.seek(offset)
    stored = file.read(size + 1)
    if file.read(4) != struct.pack("<I", masked(checksum(stored))):
        raise ValueError(f"the block at byte {offset} does not match its checksum")
    block, compression = stored[:-1], stored[-1]
    if compression == _PLAIN:
        return block
    if compression != _SNAPPY or varint.decode(block, 0)[0] > _MAX_EXPANSION * size:
        raise ValueError(f"the block at byte {offset} is compressed in no known way")
    import cramjam

    try:
        return bytes(cramjam.snappy.decompress_raw(block))
    except cramjam.DecompressionError as error:
        raise ValueError(str(error)) from None


def _entries(block: bytes) -> Iterator[Entry]:
    end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
    if end < 0:
        raise ValueError("a block is too short")
    key, position, allowance = b"", 0, _MAX_KEY_EXPANSION * len(block)
    while position < end:
        shared, position = varint.decode(block, position)
        unshared, position = varint.decode(block, position)
        value_size, position = varint.decode(block, position)
        value_start = position + unshared
        allowance -= shared
        if shared > len(key) or allowance < 0 or value_start + value_size > end:
            raise ValueError("an entry does not fit in its block")
        key = key[:shared] + block[position:value_start]
        position = value_start + value_size
        yield key, block[value_start:position]


def encode_table(entries: Iterable[Entry], compress: bool = False) -> bytes:
    """The file that holds these entries, whose keys differ; `compress` asks for Snappy."""
    table = bytearray()

    def add_block(block_entries: list[Entry]) -> bytes:
        block, compression = _encode_block(block_entries), _PLAIN
        if compress:
            import cramjam

            block, compression = bytes(cramjam.snappy.compress_raw(block)), _SNAPPY
        handle = varint.encode(len(table)) + varint.encode(len(block))
        stored = block + bytes([compression])
        table.extend(stored + struct.pack("<I", masked(checksum(stored))))
        return handle

    index = [(group[-1][0], add_block(group)) for group in _grouped(sorted(entries))]
    handles = add_block([]) + add_block(index)
    return bytes(table) + handles.ljust(_FOOTER_SIZE - len(MAGIC), b"\0") + MAGIC


def _grouped(entries: list[Entry]) -> Iterator[list[Entry]]:
    group: list[Entry] = []
    size = 0
    for key, value in entries:
        group.append((key, value))
        size += len(key) + len(value)
        if size >= _BLOCK_SIZE:
            yield group
            group, size = [], 0
    if group:
        yield group


def _encode_block(entries: list[Entry]) -> bytes:
    block, restarts, previous = bytearray(), [0], b""
    for index, (key, value) in enumerate(entries):
        if index and index % _RESTART_INTERVAL == 0:
            restarts.append(len(block))
            previous = b""
        shared = len(os.path.commonprefix([previous, key]))
        for number in (shared, len(key) - shared, len(value)):
            block += varint.encode(number)
        block += key[shared:] + value
        previous = key
    return bytes(block) + struct.pack(f"<{len(restarts) + 1}I", *restarts, len(restarts))
