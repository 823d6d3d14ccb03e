"""Real TensorFlow's answers, kept on disk so that a second run need not import it."""

import functools
import hashlib
import importlib.metadata
import inspect
import os
import pickle
import sys
import tempfile
import types
from pathlib import Path

import numpy as np
import platformdirs

from outcomes import Raised
from samples import fresh_draws
from thinflow.core.catalog import OPS

TESTS = Path(__file__).parent


@functools.cache
def _folder():
    """Answers hold for one TensorFlow, and for one way of drawing and recording values."""
    recording = (TESTS / "samples.py").read_bytes() + (TESTS / "outcomes.py").read_bytes()
    distribution = next(
        found
        for name in ("tensorflow-cpu", "tensorflow")
        for found in importlib.metadata.distributions(name=name)
    )
    name = f"{distribution.version}-{hashlib.sha256(recording).hexdigest()[:12]}"
    return platformdirs.user_cache_path("thinflow-tests") / name


def answer(question):
    """`question(tensorflow)`, which gives plain data, or the `Raised` for its error."""
    digest = hashlib.sha256(repr(_content(question, {})).encode()).hexdigest()
    path = _folder() / digest
    if path.exists():
        return pickle.loads(path.read_bytes())
    import tensorflow

    tensorflow.random.set_seed(None)  # Also restarts the streams of seeded ops.
    try:
        with fresh_draws():
            outcome = question(tensorflow)
    except (NameError, ImportError, AssertionError):
        raise  # The test is wrong, and would otherwise pass by failing on both sides.
    except Exception as error:
        outcome = Raised.of(error)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        pickle.dump(outcome, file)
    os.replace(file.name, path)
    return outcome


def _is_ours(definition):
    """Whether a test defines this function or class, so that editing it changes the question."""
    if isinstance(definition, types.FunctionType):
        return "site-packages" not in definition.__code__.co_filename and (
            Path(definition.__code__.co_filename).is_relative_to(TESTS)
            or definition.__module__.rpartition(".")[2].startswith("test_")
        )
    module = sys.modules.get(definition.__module__)
    return Path(getattr(module, "__file__", None) or "/").is_relative_to(TESTS)


def _names_in(code):
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _content(value, seen):
    """All that `value` consists of and refers to, free of addresses and line numbers."""
    if value is None or isinstance(value, bool | int | float | complex | str | bytes | Path):
        return repr(value)
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
        data = repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
        return type(value).__name__, str(array.dtype), array.shape, hashlib.sha256(data).digest()
    if isinstance(value, types.ModuleType):
        return value.__name__
    if value is OPS:
        return "the ops"  # Only the side that is tested uses them.
    if isinstance(value, set | frozenset):
        return sorted(repr(_content(item, {})) for item in value)
    if isinstance(value, tuple):
        return type(value).__name__, [_content(item, seen) for item in value]
    if id(value) in seen:
        return "again"
    return _parts(value, {**seen, id(value): value})


def _parts(value, seen):
    if isinstance(value, list):
        return [_content(item, seen) for item in value]
    if isinstance(value, dict):
        return type(value).__name__, _content(list(value.items()), seen)
    if isinstance(value, types.CodeType):
        fields = value.co_code, value.co_consts, value.co_names, value.co_varnames
        return _content((value.co_name, *fields), seen)
    if isinstance(value, types.FunctionType | type) and not _is_ours(value):
        return value.__module__, value.__qualname__
    if isinstance(value, types.FunctionType):
        if Path(value.__code__.co_filename).stem in ("samples", "outcomes"):
            return value.__name__  # The folder's name covers these two.
        used = {name: value.__globals__.get(name) for name in _names_in(value.__code__)}
        closure = [cell.cell_contents for cell in value.__closure__ or ()]
        defaults = value.__defaults__, value.__kwdefaults__
        return _content((value.__code__, used, closure, defaults), seen)
    if isinstance(value, type):
        members = {k: v for k, v in vars(value).items() if inspect.isfunction(v) or k[0] != "_"}
        return _content((value.__name__, value.__bases__, members), seen)
    if isinstance(value, property | staticmethod | classmethod):
        return _content(getattr(value, "fget", None) or value.__func__, seen)
    try:
        recipe = value.__reduce_ex__(4)
    except (TypeError, pickle.PicklingError):
        return repr(value)  # If that holds an address, TensorFlow is simply asked each time.
    if isinstance(recipe, str):
        return recipe
    return _content([list(part) if hasattr(part, "__next__") else part for part in recipe], seen)
