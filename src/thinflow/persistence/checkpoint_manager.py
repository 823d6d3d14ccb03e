"""`tf.train.CheckpointManager`: numbers a run's checkpoints and removes the old ones."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from typing import Any

from thinflow.core.errors import NotFoundError
from thinflow.formats import filesystem
from thinflow.formats.bundle import bundle_files
from thinflow.persistence.checkpoint import Checkpoint
from thinflow.persistence.checkpoint_state import get_checkpoint_state, write_checkpoint_state
from thinflow.persistence.options import CheckpointOptions


class CheckpointManager:
    """Keeps the last `max_to_keep` checkpoints in a folder, and takes over those that are there."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        directory: filesystem.Path,
        max_to_keep: int | None,
        keep_checkpoint_every_n_hours: float | None = None,
        checkpoint_name: str = "ckpt",
        step_counter: Any = None,
        checkpoint_interval: int | None = None,
        init_fn: Callable[[], Any] | None = None,
        last_checkpoint_step: int | None = None,
    ) -> None:
        if max_to_keep is not None and max_to_keep <= 0:
            raise ValueError(f"max_to_keep must be a positive integer or None, not {max_to_keep}.")
        if checkpoint_interval is not None and step_counter is None:
            raise ValueError("checkpoint_interval needs a step_counter to count its steps.")
        self._checkpoint = checkpoint
        self._directory = filesystem.as_text(directory)
        self._prefix = filesystem.join(directory, checkpoint_name)
        self._max_to_keep = max_to_keep
        self._hours = keep_checkpoint_every_n_hours
        self._step_counter = step_counter
        self._checkpoint_interval = checkpoint_interval
        self._init_fn = init_fn
        self._last_step = last_checkpoint_step
        self._latest: str | None = None
        self._times: dict[str, float] = {}
        """When each checkpoint that may be removed was saved, oldest first."""
        now = time.time()
        self._last_preserved = now - 1.0
        state = get_checkpoint_state(directory)
        if state is not None:
            self._latest = state.model_checkpoint_path
            self._last_preserved = min(state.last_preserved_timestamp, now)
            paths, moments = state.all_model_checkpoint_paths, state.all_model_checkpoint_timestamps
            # Those without a time were not saved by a manager, so are not ours to remove.
            for path, moment in zip(paths, moments, strict=False):
                if min(moment, now) > self._last_preserved:
                    self._times[path] = min(moment, now)

    @property
    def checkpoint(self) -> Checkpoint:
        """What it saves."""
        return self._checkpoint

    @property
    def directory(self) -> str:
        """Where it saves."""
        return self._directory

    @property
    def checkpoint_interval(self) -> int | None:
        """The least number of steps between two saves."""
        return self._checkpoint_interval

    @property
    def latest_checkpoint(self) -> str | None:
        """The prefix of the last checkpoint, or `None`."""
        return self._latest

    @property
    def checkpoints(self) -> list[str]:
        """The prefixes, oldest first, without those that are kept for good every few hours."""
        return list(self._times)

    def save(
        self,
        checkpoint_number: Any = None,
        check_interval: bool = True,
        options: CheckpointOptions | None = None,
    ) -> str | None:
        """Saves a checkpoint and gives its prefix, or `None` if too few steps have passed."""
        step = None
        if self._checkpoint_interval is not None:
            step = int(self._step_counter)
            if self._last_step is not None:
                early = check_interval and step < self._last_step + self._checkpoint_interval
                if early or step == self._last_step:
                    return None
        path = self._checkpoint._write_numbered(self._prefix, checkpoint_number, options)
        self._times.pop(path, None)
        self._times[path] = time.time()
        self._latest, self._last_step = path, step
        # The new one is recorded before any other goes, so a kill always leaves a latest one.
        self._record()
        if self._max_to_keep is not None and len(self._times) > self._max_to_keep:
            for old in self.checkpoints[: -self._max_to_keep]:
                self._retire(old, self._times.pop(old))
            self._record()
        return path

    def _record(self) -> None:
        write_checkpoint_state(self._directory, self._times, self._last_preserved)

    def _retire(self, prefix: str, moment: float) -> None:
        if self._hours is not None and moment - self._hours * 3600 >= self._last_preserved:
            self._last_preserved = moment
            return
        for path in bundle_files(prefix):
            with contextlib.suppress(NotFoundError):
                filesystem.remove(path)

    def restore_or_initialize(self) -> str | None:
        """Restores the latest checkpoint and gives its prefix. Without one it calls `init_fn`."""
        if self._latest is not None:
            self._checkpoint.restore(self._latest)
            if self._checkpoint_interval is not None:
                self._last_step = int(self._step_counter)
        elif self._init_fn is not None:
            self._init_fn()
        return self._latest

    def sync(self) -> None:
        """Waits for saves that are under way. Here a save is finished when it returns."""
