"""The files of checkpoints, and the state file that lists them."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from typing import Any

from thinflow.core.errors import NotFoundError
from thinflow.formats import checkpoints, filesystem, messages, protos
from thinflow.formats.bundle import bundle_files
from thinflow.formats.filesystem import Path
from thinflow.persistence import checkpoint
from thinflow.persistence.checkpoint_reader import CheckpointReader
from thinflow.persistence.checkpoint_state import STATE_FILE


def checkpoint_exists(checkpoint_prefix: Path) -> bool:
    """Whether there is a checkpoint with this prefix."""
    return checkpoints.checkpoint_exists(filesystem.as_text(checkpoint_prefix))


def remove_checkpoint(
    checkpoint_prefix: Path, checkpoint_format_version: int = 2, meta_graph_suffix: str = "meta"
) -> None:
    """Deletes a checkpoint and its graph."""
    prefix = filesystem.as_text(checkpoint_prefix)
    data = bundle_files(prefix) if checkpoint_format_version == protos.SaverDef.V2 else [prefix]
    for path in (*data, f"{prefix}.{meta_graph_suffix}"):
        with contextlib.suppress(NotFoundError):
            filesystem.remove(path)


def get_checkpoint_mtimes(checkpoint_prefixes: Sequence[Path]) -> list[float]:
    """When each of the checkpoints that exist was written, in seconds."""
    times = []
    for prefix in map(filesystem.as_text, checkpoint_prefixes):
        if path := next(filter(filesystem.is_file, (f"{prefix}.index", prefix)), None):
            times.append(filesystem.status(path).mtime_nsec / 1e9)
    return times


def generate_checkpoint_state_proto(
    save_dir: str,
    model_checkpoint_path: str,
    all_model_checkpoint_paths: Sequence[str] | None = None,
    all_model_checkpoint_timestamps: Sequence[float] | None = None,
    last_preserved_timestamp: float | None = None,
) -> Any:
    """A `CheckpointState`. Relative paths are made relative to a relative `save_dir`."""
    paths = list(all_model_checkpoint_paths or ())
    if paths[-1:] != [model_checkpoint_path]:
        paths.append(model_checkpoint_path)
    if all_model_checkpoint_timestamps and len(all_model_checkpoint_timestamps) != len(paths):
        raise ValueError(f"There must be one timestamp for each of the checkpoints {paths}.")
    if not filesystem.is_absolute(save_dir):
        paths = [p if filesystem.is_absolute(p) else os.path.relpath(p, save_dir) for p in paths]
    return protos.CheckpointState(
        model_checkpoint_path=paths[-1],
        all_model_checkpoint_paths=paths,
        all_model_checkpoint_timestamps=all_model_checkpoint_timestamps,
        last_preserved_timestamp=last_preserved_timestamp,
    )


def update_checkpoint_state(
    save_dir: str,
    model_checkpoint_path: str,
    all_model_checkpoint_paths: Sequence[str] | None = None,
    latest_filename: str | None = None,
    all_model_checkpoint_timestamps: Sequence[float] | None = None,
    last_preserved_timestamp: float | None = None,
) -> None:
    """Rewrites the state file of a folder."""
    times = all_model_checkpoint_timestamps, last_preserved_timestamp
    paths = model_checkpoint_path, all_model_checkpoint_paths
    state = generate_checkpoint_state_proto(save_dir, *paths, *times)
    path = filesystem.join(save_dir, latest_filename or STATE_FILE)
    filesystem.replace_bytes(path, messages.to_text(state).encode())


def NewCheckpointReader(filepattern: str) -> CheckpointReader:
    """A reader of the checkpoint with exactly this prefix."""
    return CheckpointReader(filepattern)


class Checkpoint(checkpoint.Checkpoint):
    """`tf.train.Checkpoint`, whose methods take the session that holds the variables."""

    def save(self, file_prefix: Any, session: Any = None, options: Any = None) -> str:  # type: ignore[override]
        """Writes a numbered checkpoint, by default from the default session."""
        with session.as_default() if session else contextlib.nullcontext():
            return super().save(file_prefix, options)

    def write(self, file_prefix: Any, session: Any = None, options: Any = None) -> Any:  # type: ignore[override]
        """Writes a checkpoint under exactly this prefix."""
        with session.as_default() if session else contextlib.nullcontext():
            return super().write(file_prefix, options)
