"""The native parsers of `Example`s and CSV give what the protobuf library and Python give."""

import random

import numpy as np
import pytest

import thinflow as tf
from thinflow.columns import strings
from thinflow.formats import examples
from thinflow.ops.data import csv_fields, example_columns

WANTED = [(b"text", tf.string), (b"x", tf.float32), (b"id", tf.int64), (b"id", tf.int64)]


@pytest.fixture(autouse=True)
def in_bulk(monkeypatch):
    monkeypatch.setattr(strings, "patience", 0)


def field(number, content):
    assert len(content) < 1 << 14
    size = len(content)
    return (
        bytes([number << 3 | 2, *([size] if size < 128 else [size & 127 | 128, size >> 7])])
        + content
    )


def feature(choose, key):
    made, count = tf.train.Feature(), choose.choice([0, 1, 1, 2, 30])
    if choose.random() < 0.1:  # Not packed, as proto2 writes them.
        return {
            b"x": field(2, b"\r\0\0\x80?" * count),
            b"id": field(3, b"\x08\xac\x02" * count),
        }.get(key, b"")
    if key == b"x":
        made.float_list.value.extend(choose.random() for _ in range(count))
    elif key == b"id":
        made.int64_list.value.extend(
            choose.randint(-(2**63), 2**63 - 1) >> choose.randrange(64) for _ in range(count)
        )
    else:
        made.bytes_list.value.extend(choose.randbytes(choose.randrange(9)) for _ in range(count))
    return made.SerializeToString()


def entries(choose, value):
    keys = choose.choices([b"text", b"x", b"id", b"other"], k=choose.randrange(6))
    return b"".join(field(1, field(1, key) + field(2, value(key))) for key in keys)


def record(choose, with_lists):
    made = field(1, entries(choose, lambda key: feature(choose, key)))
    if with_lists:
        steps = range(choose.randrange(4))
        made += field(
            2, entries(choose, lambda key: b"".join(field(1, feature(choose, key)) for _ in steps))
        )
    return made


def listed(value):
    return (
        list(map(listed, value)) if isinstance(value, list | tuple) else np.asarray(value).tolist()
    )


def outcome(function, *arguments):
    try:
        return repr(listed(function(*arguments)))
    except ValueError as error:
        return str(error)


@pytest.mark.parametrize("with_lists", [False, True])
def test_examples(monkeypatch, with_lists):
    choose, name = random.Random(0), "read_sequence_examples" if with_lists else "read_examples"
    arguments, slow = [WANTED] * (1 + with_lists), getattr(examples, name)
    records = [record(choose, with_lists) for _ in range(200)]
    with monkeypatch.context() as patch:
        patch.delattr(examples, name)
        found = outcome(getattr(example_columns, name), np.array(records, object), *arguments)
    assert found == outcome(slow, records, *arguments)
    for whole in records[:150]:
        cut = choose.randrange(len(whole))
        for damaged in (
            whole[:cut],
            whole[:cut] + bytes([choose.randrange(128)]) + whole[cut + 1 :],
        ):
            some = [records[0], damaged, records[1]]
            found = outcome(getattr(example_columns, name), np.array(some, object), *arguments)
            assert found == outcome(slow, some, *arguments)


CELLS = ["", "7", "-1.5", "NA", '"NA"', '"a,b"', '"say ""hi"""', '""', '"x\ny"', "é"]
BAD_CELLS = ['a"b', '"a"b', '"open', "a\nb", "1,2"]


@pytest.mark.parametrize("seed", range(3))
def test_csv(monkeypatch, seed):
    choose = random.Random(seed)

    def decode(records, quoting, chosen):
        defaults = [[0.5], ["?"], ["?"]][: len(chosen or "all")]
        try:
            return listed(
                tf.io.decode_csv(records, defaults, ",", quoting, na_value="NA", select_cols=chosen)
            )
        except tf.errors.InvalidArgumentError as error:
            return error.message

    for _ in range(40):
        quoting, chosen = choose.random() < 0.8, choose.choice([None, [0, 2], [0]])
        cells = CELLS if quoting else CELLS[:5]
        table = [[choose.choice(CELLS[:4]), *choose.choices(cells, k=2)] for _ in range(30)]
        if choose.random() < 0.3:
            table[choose.randrange(30)][choose.randrange(3)] = choose.choice(BAD_CELLS)
        records = [",".join(row) + choose.choice(["", "\r\n"]) for row in table]
        found = decode(records, quoting, chosen)
        with monkeypatch.context() as patch:
            patch.setattr(csv_fields, "_in_bulk", lambda *_: None)
            assert found == decode(records, quoting, chosen)
