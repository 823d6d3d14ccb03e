"""Datasets that read files, as users save them."""

import codecs
import gzip

import numpy as np
import pytest

import thinflow as tf
from oracle import assert_same_outcome

CLEAN = 'name,size\n"Zoë, ""Z""",1.5\n"two\nlines",\nlast,3\n'
SAVED = {
    "clean": CLEAN.encode(),
    "mark": codecs.BOM_UTF8 + CLEAN.encode(),
    "crlf": CLEAN.replace("\n", "\r\n").replace("two\r", "two").encode(),
    "unfinished": CLEAN.rstrip().encode(),
    "blank rows": CLEAN.replace("last", "\nlast").encode() + b"\n",
}
ROWS = [('Zoë, "Z"'.encode(), 1.5), (b"two\nlines", -1.0), (b"last", 3.0)]


def saved(folder, content, name="data"):
    (folder / name).write_bytes(content)
    return str(folder / name)


def csv_rows(path):
    return tf.data.experimental.CsvDataset(path, [tf.string, -1.0], header=True)


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_csv_reads_the_same_however_it_was_saved(tmp_path, content):
    path = saved(tmp_path, content)
    assert list(csv_rows(path).as_numpy_iterator()) == ROWS
    assert list(csv_rows(path).batch(2).unbatch().as_numpy_iterator()) == ROWS
    columns = tf.data.experimental.make_csv_dataset(path, 3, shuffle=False, num_epochs=1)
    (batch,) = columns.as_numpy_iterator()
    assert list(batch) == ["name", "size"]
    assert batch["name"].tolist() == [name for name, _ in ROWS]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"name,size\na,1\nb,big\n", "data, line 3.*big"),
        (b"name,size\na;1\n", "data, line 2"),
        (b'name,size\na,1\n"b,2\n', "data, line 3: a quote is never closed"),
        (CLEAN.encode("utf-16"), "data is UTF-16"),
    ],
)
def test_a_bad_csv_file_names_the_place_and_the_cause(tmp_path, content, cause):
    with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
        list(csv_rows(saved(tmp_path, content)).batch(8))


@pytest.mark.parametrize("content", [b"\xc3\xa9\n\nb\n", b"\xef\xbb\xbf\xc3\xa9\r\n\r\nb"])
def test_lines_read_the_same_however_they_were_saved(tmp_path, content):
    plain = tf.data.TextLineDataset(saved(tmp_path, content))
    packed = tf.data.TextLineDataset(saved(tmp_path, gzip.compress(content), "packed"), "GZIP")
    for dataset in (plain, packed):
        assert list(dataset.as_numpy_iterator()) == ["é".encode(), b"", b"b"]


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(tf.errors.NotFoundError, match="absent"):
        list(tf.data.TextLineDataset(str(tmp_path / "absent")))


def write_examples(tf, path, count, compression=""):
    with tf.io.TFRecordWriter(path, compression) as writer:
        for number in range(count):
            example = tf.train.Example()
            example.features.feature["x"].float_list.value.extend([number, 0.5])
            example.features.feature["tags"].int64_list.value.extend(range(number % 3))
            writer.write(example.SerializeToString())


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_records_are_parsed_as_in_tensorflow(tmp_path, monkeypatch, compression):
    def program(tf):
        for name, count in (("a.rec", 40), ("b.rec", 5)):
            write_examples(tf, name, count, compression)
        dense = {"x": tf.io.FixedLenFeature([2], tf.float32)}
        mixed = {**dense, "tags": tf.io.VarLenFeature(tf.int64)}
        files = tf.data.Dataset.list_files("*.rec", shuffle=False)
        records = tf.data.TFRecordDataset(files, compression, num_parallel_reads=2)
        return [
            list(records.map(lambda r, spec=spec: tf.io.parse_single_example(r, spec)).batch(16))
            for spec in (dense, mixed)
        ]

    monkeypatch.chdir(tmp_path)
    assert_same_outcome(program)


def test_the_records_before_damage_are_delivered(tmp_path):
    path = str(tmp_path / "data")
    write_examples(tf, path, 10)
    iterator = iter(tf.data.TFRecordDataset(saved(tmp_path, (tmp_path / "data").read_bytes()[:-2])))
    assert len([next(iterator) for _ in range(9)]) == 9
    with pytest.raises(tf.errors.DataLossError, match="data"):
        next(iterator)


def test_fixed_length_records_skip_header_and_footer(tmp_path):
    path = saved(tmp_path, b"HHabcdefF")
    records = tf.data.FixedLengthRecordDataset(path, 3, header_bytes=2, footer_bytes=1)
    assert list(records.as_numpy_iterator()) == [b"abc", b"def"]
    with pytest.raises(tf.errors.InvalidArgumentError, match="whole number of records"):
        list(tf.data.FixedLengthRecordDataset(path, 4))


def test_a_cache_file_spares_the_second_reading(tmp_path):
    calls = []

    def source():
        calls.append(None)
        yield from np.arange(3)

    for _ in range(2):
        dataset = tf.data.Dataset.from_generator(source, tf.int64).cache(str(tmp_path / "cache"))
        assert list(dataset.as_numpy_iterator()) == [0, 1, 2]
    assert len(calls) == 1


def test_a_saved_dataset_loads(tmp_path):
    rows = {"n": [1, 2, 3], "words": tf.ragged.constant([["a"], [], ["b", "c"]])}
    tf.data.Dataset.from_tensor_slices(rows).save(str(tmp_path / "saved"))
    (batch,) = tf.data.Dataset.load(str(tmp_path / "saved")).ragged_batch(3)
    assert batch["n"].numpy().tolist() == rows["n"]
    assert batch["words"].to_list() == rows["words"].to_list()


def test_lines_that_end_in_carriage_returns_alone(tmp_path):
    (tmp_path / "old.txt").write_bytes(b"one\rtwo\r")
    (tmp_path / "mixed.txt").write_bytes(b"o\rne\r\nt\rwo")
    lines = tf.data.TextLineDataset([tmp_path / "old.txt", tmp_path / "mixed.txt"])
    assert list(lines.as_numpy_iterator()) == [b"one", b"two"] * 2


def test_csv_that_is_not_what_it_seems_is_pointed_out(tmp_path):
    def read(text):
        (path := tmp_path / "x.csv").write_text(text)
        make = tf.data.experimental.make_csv_dataset
        return next(make(str(path), 9, shuffle=False, num_epochs=1).as_numpy_iterator())

    assert read("a,b\n1,2\n  \n3,4\n")["b"].tolist() == [2, 4]
    with pytest.warns(UserWarning, match="'b' is mostly numbers.*'n/a'"):
        read("a,b\n1,2\n3,n/a\n5,6\n")
    with pytest.warns(UserWarning, match="field_delim=';'"):
        read("a;b\n1;2\n")
    with pytest.raises(ValueError, match="no title"):
        read("Sales\na,b\n1,2\n")
    (tmp_path / "x.csv").write_text("1\t2\n")
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"line 1.*field_delim='\\t'"):
        list(tf.data.experimental.CsvDataset(tmp_path / "x.csv", [0, 0]))
