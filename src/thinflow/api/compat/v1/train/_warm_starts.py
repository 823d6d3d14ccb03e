"""Makes the initializers of variables read an earlier checkpoint."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import thinflow.api as tf
from thinflow.api.compat.v1._graphs import GraphKeys, get_collection
from thinflow.api.compat.v1._partitions import parts_of, slice_of
from thinflow.api.compat.v1._stores import _get_default_variable_store
from thinflow.api.compat.v1._variables import global_variables
from thinflow.api.compat.v1.train._saver import by_saved_name, keys_by_variable_name
from thinflow.api.compat.v1.train._slots import base_name
from thinflow.core.context import init_scope
from thinflow.core.registry import raw
from thinflow.core.tensor import Tensor
from thinflow.core.variable import Variable
from thinflow.formats import filesystem
from thinflow.formats.filesystem import Path
from thinflow.persistence.checkpoint_reader import CheckpointReader, load_checkpoint


def _start_from(variable: Variable, value: Tensor) -> None:
    node = variable.assign(value, read_value=False)
    if variable._in_graph_mode:
        variable._initializer, variable._initial_value = node, value


def _stored(reader: CheckpointReader, name: str, dtype: tf.DType, place: str = "") -> Tensor:
    return raw.RestoreV2(reader._files.prefix, [name], [place], dtypes=[dtype])[0]


def _load(reader: CheckpointReader, name: str, parts: Sequence[Variable]) -> None:
    shape = reader.get_variable_to_shape_map().get(name)
    if shape is None:
        raise ValueError(f"Tensor {name} is not found in the checkpoint {reader._files.prefix}.")
    for part in parts:
        place = slice_of(part)
        wanted = part.shape if place is None else tf.TensorShape(place.full_shape)
        if not wanted.is_compatible_with(shape):
            raise ValueError(f"{part.name} has shape {wanted}, but the stored {name} has {shape}.")
        with init_scope():
            _start_from(
                part, _stored(reader, name, part.dtype, "" if place is None else place.spec)
            )


def init_from_checkpoint(
    ckpt_dir_or_file: Path, assignment_map: Mapping[str, Any] | Iterable[tuple[str, Any]]
) -> None:
    """Makes the initializers of some variables read a checkpoint.

    Its names map to variables or their names; its scopes, which end in "/", map to scopes.
    """
    reader, made = load_checkpoint(ckpt_dir_or_file), _get_default_variable_store()._vars
    pairs = assignment_map.items() if isinstance(assignment_map, Mapping) else assignment_map
    by_scope = by_saved_name(made.values())
    known = {base_name(each): [each] for each in global_variables()} | by_scope
    for stored, target in pairs:
        if not isinstance(target, str) or target in known:
            _load(reader, stored, known[target] if isinstance(target, str) else parts_of(target))
            continue
        if not stored.endswith("/"):
            raise ValueError(f"{target!r} is no variable, and only a scope, 'name/', maps to one.")
        source, scope = stored.lstrip("/"), target[: target.rfind("/") + 1].lstrip("/")
        for name, parts in by_scope.items():
            if name.startswith(scope):
                _load(reader, source + name.removeprefix(scope), parts)


class VocabInfo(NamedTuple):
    """How the rows (`axis` 0) or the columns of a matrix move from one vocabulary to another."""

    new_vocab: str
    new_vocab_size: int
    num_oov_buckets: int
    old_vocab: str
    old_vocab_size: int = -1
    backup_initializer: Callable[..., Tensor] | None = None
    axis: int = 0


def _words(path: str, count: int) -> list[bytes]:
    words = filesystem.read_bytes(path).removeprefix(b"\xef\xbb\xbf").splitlines()
    if count > len(words):
        raise ValueError(f"{path} has {len(words)} lines, fewer than its vocabulary's {count}.")
    return words if count < 0 else words[:count]


def _load_remapped(
    reader: CheckpointReader, name: str, parts: Sequence[Variable], info: VocabInfo
) -> None:
    if info.axis not in (0, 1):
        raise ValueError(f"The axis of a VocabInfo must be 0 or 1, not {info.axis}.")
    old = {word: number for number, word in enumerate(_words(info.old_vocab, info.old_vocab_size))}
    sources = [old.get(word, -1) for word in _words(info.new_vocab, info.new_vocab_size)]
    sources += [-1] * info.num_oov_buckets
    with init_scope():
        moved = tf.gather(
            _stored(reader, name, parts[0].dtype), np.maximum(sources, 0), axis=info.axis
        )
        kept = np.expand_dims(np.greater_equal(sources, 0), 1 - info.axis)
        shape = list(getattr(slice_of(parts[0]), "full_shape", None) or parts[0].shape.as_list())
        if shape[info.axis] != len(sources):
            raise ValueError(f"{name} has shape {shape}, but its vocabulary has {len(sources)}.")
        whole = tf.where(kept, moved, (info.backup_initializer or tf.zeros)(shape))
        for part in parts:
            place = slice_of(part)
            _start_from(
                part, tf.slice(whole, place.var_offset, place.var_shape) if place else whole
            )


def warm_start(
    ckpt_to_initialize_from: Path,
    vars_to_warm_start: str | Sequence[str] | Sequence[Variable] | None = ".*",
    var_name_to_vocab_info: Mapping[str, VocabInfo] | None = None,
    var_name_to_prev_var_name: Mapping[str, str] | None = None,
) -> None:
    """Makes variables start from a checkpoint.

    One pattern chooses among the trainable variables, and a list of patterns among all. With
    `None`, only those that have a `VocabInfo` start so.
    """
    chosen: list[Variable] = []
    if isinstance(vars_to_warm_start, str | None):
        chosen = get_collection(GraphKeys.TRAINABLE_VARIABLES, vars_to_warm_start)
    else:
        for each in vars_to_warm_start:
            chosen += global_variables(each) if isinstance(each, str) else [each]
    reader, named = load_checkpoint(ckpt_to_initialize_from), by_saved_name(chosen)
    vocabularies, earlier = var_name_to_vocab_info or {}, var_name_to_prev_var_name or {}
    if unused := sorted({*vocabularies, *earlier} - set(named)):
        raise ValueError(f"{unused} are not among the variables to warm-start, {list(named)}.")
    earlier = earlier or keys_by_variable_name(reader)
    for name, parts in named.items():
        if name in vocabularies:
            _load_remapped(reader, earlier.get(name, name), parts, vocabularies[name])
        elif vars_to_warm_start:
            _load(reader, earlier.get(name, name), parts)
