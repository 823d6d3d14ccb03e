"""`thinflow predict`: the files that it reads and writes, and its errors."""

import json
import shutil

import numpy as np
import pytest

import thinflow as tf
from thinflow.cli.models import Endpoint

DOUBLED = {"y": [[3.0, 4.0], [-6.0, 0.5]]}


@pytest.fixture
def predict(command, model, tmp_path):
    def run(name, content, *options, status=0):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        result = command("predict", model, path, *options, status=status)
        return result.stderr if status else json.loads(result.stdout)

    return run


@pytest.mark.parametrize(
    "text",
    [
        "1.5,2\n-3,.25\n",
        "\ufeffa,b\r\n1.5,2\r\n-3,0.25",
        "a,b\r1.5,2\r-3,0.25\r",
        '"größe","b, c"\n"1.5", 2\n\n\N{MINUS SIGN}3,2.5e-1\n,\n',
        "Measurements, May\na;b\n1,5;2\n-3;0,25\n",
        "sep=;\na;b\n1.5;2\n-3;0.25\n",
        "a\tb\t\n1.5\t2\t\n-3\t0.25\t\n",
        "a,kind,b\n\uff11\uff0e\uff15,red,2\n-3,blue,0.25\n",
    ],
)
def test_csv_as_people_save_it(predict, text):
    assert predict("x.csv", text) == DOUBLED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a;b\n1.500;2\n", "line 2: 1.500 may be a fraction or thousands"),
        ("0,1\n1.5,2\n", "line 1: '0', '1' could be a header or data"),
        ("a,b\n1,2\n3\n", "line 3: it has 1 fields"),
        ("a,b\n1,\n", "line 2, column 2: it is empty"),
        ("a,b\n1,2\n1,1e99\n", "line 3, column 2: float32 cannot hold 1e99"),
        ('a,b\n"1,2\n', "line 2: its quotes do not pair up"),
        ("a,b,c\n1,2,3\n", "has 3 columns"),
        ("a,b\n", "no rows of data"),
        ("é,b\n1,2\n".encode("cp1252"), "line 1: it is not utf-8 text"),
    ],
)
def test_csv_that_is_unclear_is_refused_with_its_line(predict, text, cause):
    assert cause in predict("x.csv", text, status=1)


def test_options_settle_what_is_unclear(predict):
    text = "é;id;b\n1,500;7;2\n-3;8;0,250\n".encode("cp1252")
    assert predict("x.csv", text, "--encoding=cp1252", "--decimal=,", "--columns=é,3") == DOUBLED


def test_a_header_of_two_rows_is_refused(predict):
    text = "Item,Stock,\nname,count,price\na,1,2\n"
    assert "line 1: column 3 has no name" in predict("x.csv", text, "--signature=label", status=1)


def test_what_was_assumed_is_said(command, model, tmp_path):
    (tmp_path / "x.csv").write_text("b,a\n1,2\n")
    assert "'x' is 'b', 'a', in that order" in command("predict", model, tmp_path / "x.csv").stderr
    (tmp_path / "x.csv").write_text("name,count\n a ,1\nb,1\nTotal,2\n")
    result = command("predict", model, tmp_path / "x.csv", "--signature=label")
    assert "line 4: it looks like a row of totals" in result.stderr
    assert json.loads(result.stdout)["name_bytes"] == [" a !", "b!", "Total!"]


def test_text_stays_text_and_columns_go_by_name(predict):
    text = 'Count,name\n2,007\n0,"Zoë, ""Z"""\n'
    answer = predict("x.csv", text, "--signature", "label")
    assert answer == {"item": [30, 10], "name_bytes": ["007!", 'Zoë, "Z"!']}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("x.json", "[[1.5, 2], [-3, 0.25]]"),
        ("x.json", '\ufeff{"x": [[1.5, 2], [-3, 0.25]]}'),
        ("x.jsonl", '{"x": [1.5, 2]}\r\n\r\n{"x": [-3, 0.25]}'),
    ],
)
def test_json(predict, name, text):
    assert predict(name, text) == DOUBLED


def test_long_arrays_run_in_batches(command, model, tmp_path):
    x = np.arange(2002, dtype="float32").reshape(-1, 2)
    np.save(tmp_path / "x.npy", x)
    np.savez(tmp_path / "x.npz", x=x)
    for name in ("x.npy", "x.npz"):
        command("predict", model, tmp_path / name, "-o", tmp_path / "y.npz")
        np.testing.assert_array_equal(np.load(tmp_path / "y.npz")["y"], 2 * x)


def running_sum(x):
    return tf.scan(lambda total, each: total + each, x)


@pytest.mark.parametrize(
    ("function", "shape", "options", "calls", "last"),
    [
        (lambda x: x + 1, [None], (), [256, 256, 88], 2),
        (running_sum, [None], (), [600], 600),
        (running_sum, [None], ("--batch-size=250",), [250, 250, 100], 100),
        (lambda x: x + 1, [None], ("--batch-size=0",), [600], 2),
        (lambda x: x + 1, [300], (), [300, 300], 2),
        (tf.cumsum, [300], ("--batch-size=300",), [300, 300], 300),
        (tf.cumsum, [300], (), [], None),
    ],
)
def test_a_file_is_cut_only_with_a_proof_or_the_users_word(
    command, tmp_path, monkeypatch, function, shape, options, calls, last
):
    extra = {} if options else {"unit": tf.constant(["m", "s"])}
    signature = tf.function(lambda x: {"y": function(x), **extra})
    folder = tmp_path / "model"
    tf.saved_model.save(tf.Module(), folder, signature.get_concrete_function(tf.TensorSpec(shape)))
    np.save(tmp_path / "x.npy", np.ones(600, "float32"))
    made, run = [], Endpoint.run
    monkeypatch.setattr(
        Endpoint, "run", lambda own, given: made.append(len(given["x"])) or run(own, given)
    )
    result = command("predict", folder, tmp_path / "x.npy", *options, status=int(not calls))
    assert made == calls
    if calls:
        answer = json.loads(result.stdout)
        assert (len(answer["y"]), answer["y"][-1]) == (600, last)
        assert options or answer["unit"] == ["m", "s"]
    else:
        assert "--batch-size 300" in result.stderr


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ('{"z": [[1, 2]]}', (), "'z'"),
        ("[[1, 2, 3]]", (), "[1, 3]"),
        ('[["1", 2]]', (), "float32"),
        ("[[1, 2]", (), "x.json"),
        ('{"name": ["a"], "count": [1.5]}', ("--signature", "label"), "int32"),
        ('{"name": ["a"], "count": [9]}', ("--signature", "label"), "9"),
        ("[[1, 2]]", ("--signature", "lable"), "'label'"),
    ],
)
def test_bad_input_gets_one_message(predict, text, options, cause):
    message = predict("x.json", text, *options, status=1)
    assert message.startswith("Error: ") and cause in message and "Traceback" not in message


def test_an_input_is_not_overwritten(predict, tmp_path):
    predict("x.json", "[[1, 2]]", "-o", tmp_path / "x.json", status=1)
    assert (tmp_path / "x.json").read_text() == "[[1, 2]]"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda content: content[: len(content) // 2], "saved_model.pb"),
        (lambda _: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "LFS"),
    ],
)
def test_a_damaged_model_is_named(command, model, tmp_path, change, cause):
    path = shutil.copytree(model, tmp_path / "copy") / "saved_model.pb"
    path.write_bytes(change(path.read_bytes()))
    assert cause in command("predict", path.parent, status=1).stderr
    assert str(tmp_path) in command("predict", tmp_path, status=1).stderr
