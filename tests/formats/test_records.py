"""TFRecord files go both ways between thinflow and TensorFlow."""

import pytest

import thinflow
from exchange import error_of, exchange_tests
from thinflow.formats import records

RECORDS = [b"", b"one", bytes(range(256)) * 2000, "zwölf".encode()]
COMPRESSIONS = ["", "GZIP", "ZLIB"]


def write(tf, path, options):
    with tf.io.TFRecordWriter(str(path), options) as writer:
        for record in RECORDS:
            writer.write(record)
            writer.flush()


def read(tf, path, compression=""):
    return [record.numpy() for record in tf.data.TFRecordDataset(str(path), compression)]


def every_compression(writer, reader, folder):
    for compression in COMPRESSIONS:
        write(writer, folder / f"data{compression}", compression)
    write(writer, folder / "fast", writer.io.TFRecordOptions("GZIP", compression_level=1))
    found = [read(reader, folder / f"data{each}", each) for each in COMPRESSIONS]
    return [each == RECORDS for each in (*found, read(reader, folder / "fast", "GZIP"))]


def the_wrong_compression(writer, reader, folder):
    write(writer, folder / "plain", "")
    write(writer, folder / "packed", "GZIP")
    return (
        error_of(lambda: read(reader, folder / "plain", "GZIP")),
        error_of(lambda: read(reader, folder / "packed")),
        error_of(lambda: writer.io.TFRecordOptions("BZIP")),
    )


test_records = exchange_tests([every_compression, the_wrong_compression])


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_a_file_that_is_cut_short_is_not_a_shorter_one(tmp_path, compression):
    path = tmp_path / "data"
    write(thinflow, path, compression)
    assert records.compression_of(path) == compression
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(thinflow.errors.DataLossError, match=str(path)):
        list(records.read_records(path, compression))


def test_compressed_files_may_be_concatenated(tmp_path):
    write(thinflow, tmp_path / "data", "GZIP")
    (tmp_path / "data").write_bytes((tmp_path / "data").read_bytes() * 2)
    assert list(records.read_records(tmp_path / "data", "GZIP")) == RECORDS * 2
