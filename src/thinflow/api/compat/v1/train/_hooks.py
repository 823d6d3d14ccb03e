"""The standard hooks, which stop, save, log and summarise as the global step advances."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

import thinflow.api as tf
from thinflow.api.compat.v1 import logging
from thinflow.api.compat.v1._graphs import GraphKeys, get_collection, get_default_graph
from thinflow.api.compat.v1._sessions import Feeds, Nest, Session
from thinflow.api.compat.v1.summary import FileWriter, FileWriterCache
from thinflow.api.compat.v1.train._hook_protocol import (
    SessionRunArgs,
    SessionRunContext,
    SessionRunHook,
    SessionRunValues,
)
from thinflow.api.compat.v1.train._preparing import Scaffold
from thinflow.api.compat.v1.train._saver import Saver
from thinflow.api.compat.v1.train._slots import base_name
from thinflow.api.compat.v1.train._steps import get_global_step
from thinflow.api.train._coordinator import Coordinator
from thinflow.core.tensor import Tensor
from thinflow.formats import filesystem, protos

_POLL_SECONDS = 0.5


class SecondOrStepTimer:
    """Triggers at first, and then whenever some seconds, or else some steps, have gone by."""

    def __init__(self, every_secs: float | None = None, every_steps: int | None = None) -> None:
        if (every_secs is None) == (every_steps is None):
            raise ValueError("Exactly one of the number of seconds and of steps must be given.")
        self._every_secs, self._every_steps = every_secs, every_steps
        self.reset()

    def reset(self) -> None:
        """Forgets that it has triggered."""
        self._last: tuple[float, int] | None = None

    def should_trigger_for_step(self, step: int) -> bool:
        """Whether enough has gone by."""
        if self._last is None or self._last[1] == step:
            return self._last is None
        if self._every_secs is not None:
            return time.time() >= self._last[0] + self._every_secs
        return step >= self._last[1] + (self._every_steps or 0)

    def update_last_triggered_step(self, step: int) -> tuple[float | None, int | None]:
        """Notes that it triggered, and gives the seconds and the steps since the time before."""
        before, self._last = self._last, (time.time(), step)
        return (None, None) if before is None else (self._last[0] - before[0], step - before[1])

    def last_triggered_step(self) -> int | None:
        return self._last and self._last[1]


class _StepHook(SessionRunHook):
    """A hook that follows the global step, which it reads between the program's runs."""

    def begin(self) -> None:
        self._global_step_tensor = get_global_step()
        if self._global_step_tensor is None:
            raise RuntimeError(f"Global step should be created to use {type(self).__name__}.")

    def _step(self, session: Session) -> int:
        return session.run(self._global_step_tensor)


class StopAtStepHook(_StepHook):
    """Stops after `num_steps` more steps, or at the global step `last_step`."""

    def __init__(self, num_steps: int | None = None, last_step: int | None = None) -> None:
        if (num_steps is None) == (last_step is None):
            raise ValueError("Exactly one of num_steps and last_step must be given.")
        self._num_steps, self._last_step = num_steps, last_step

    def after_create_session(self, session: Session, coord: Coordinator) -> None:
        if self._last_step is None:
            self._last_step = self._step(session) + (self._num_steps or 0)

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if self._step(run_context.session) >= (self._last_step or 0):
            run_context.request_stop()


class GlobalStepWaiterHook(_StepHook):
    """Holds the first run back until the global step has reached `wait_until_step`."""

    def __init__(self, wait_until_step: int) -> None:
        self._wait_until_step = wait_until_step

    def before_run(self, run_context: SessionRunContext) -> None:
        while self._wait_until_step > 0 and self._step(run_context.session) < self._wait_until_step:
            time.sleep(_POLL_SECONDS)
        self._wait_until_step = 0


class CheckpointSaverListener:
    """The base of what a `CheckpointSaverHook` tells about its saves."""

    def begin(self) -> None:
        """Is called once, while nodes can still be added to the graph."""

    def before_save(self, session: Session, global_step_value: int) -> None:
        """Is called before each save."""

    def after_save(self, session: Session, global_step_value: int) -> bool | None:
        """Is called after each save. A true result stops the training."""
        return None

    def end(self, session: Session, global_step_value: int) -> None:
        """Is called after the last save."""


class CheckpointSaverHook(_StepHook):
    """Saves at the start, every so often, and at the end."""

    def __init__(
        self,
        checkpoint_dir: str,
        save_secs: float | None = None,
        save_steps: int | None = None,
        saver: Saver | None = None,
        checkpoint_basename: str = "model.ckpt",
        scaffold: Scaffold | None = None,
        listeners: Sequence[CheckpointSaverListener] | None = None,
        save_graph_def: bool = True,
    ) -> None:
        if saver is not None and scaffold is not None:
            raise ValueError("You cannot provide both saver and scaffold.")
        self._checkpoint_dir, self._saver, self._scaffold = checkpoint_dir, saver, scaffold
        self._save_path = filesystem.join(checkpoint_dir, checkpoint_basename)
        self._timer = SecondOrStepTimer(save_secs, save_steps)
        self._listeners, self._save_graph_def = listeners or (), save_graph_def

    def begin(self) -> None:
        super().begin()
        self._summary_writer = FileWriterCache.get(self._checkpoint_dir)
        for listener in self._listeners:
            listener.begin()

    def _get_saver(self) -> Saver:
        saver = self._saver or (self._scaffold and self._scaffold.saver)
        savers = [saver] if saver else get_collection(GraphKeys.SAVERS)
        if len(savers) != 1:
            raise RuntimeError(f"The hook needs a saver, but the graph has {len(savers)}.")
        return savers[0]

    def after_create_session(self, session: Session, coord: Coordinator) -> None:
        self._saver = self._get_saver()
        if self._save_graph_def:
            graph_def = session.graph.as_graph_def(add_shapes=True)
            tf.io.write_graph(graph_def, self._checkpoint_dir, "graph.pbtxt")
        self._save(session, self._step(session))

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        step = self._step(run_context.session)
        if self._timer.should_trigger_for_step(step) and self._save(run_context.session, step):
            run_context.request_stop()

    def end(self, session: Session) -> None:
        if (step := self._step(session)) != self._timer.last_triggered_step():
            self._save(session, step)
        for listener in self._listeners:
            listener.end(session, step)

    def _save(self, session: Session, step: int) -> bool:
        self._timer.update_last_triggered_step(step)
        for listener in self._listeners:
            listener.before_save(session, step)
        logging.info("Saving checkpoints for %d into %s.", step, self._save_path)
        self._get_saver().save(
            session, self._save_path, step, write_meta_graph=self._save_graph_def
        )
        note = protos.SessionLog(status="CHECKPOINT", checkpoint_path=self._save_path)
        self._summary_writer.add_session_log(note, step)
        self._summary_writer.flush()
        stops = [listener.after_save(session, step) for listener in self._listeners]
        return any(stops)


class _WritingHook(_StepHook):
    _summary_writer: FileWriter | None
    _output_dir: str | None

    def begin(self) -> None:
        super().begin()
        if self._summary_writer is None and self._output_dir:
            self._summary_writer = FileWriterCache.get(self._output_dir)

    def end(self, session: Session | None = None) -> None:
        if self._summary_writer is not None:
            self._summary_writer.flush()


class StepCounterHook(_WritingHook):
    """Logs and summarises the steps per second."""

    def __init__(
        self,
        every_n_steps: int | None = 100,
        every_n_secs: float | None = None,
        output_dir: str | None = None,
        summary_writer: FileWriter | None = None,
    ) -> None:
        self._timer = SecondOrStepTimer(every_n_secs, every_n_steps)
        self._output_dir, self._summary_writer = output_dir, summary_writer

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if self._timer.should_trigger_for_step(step := self._step(run_context.session)):
            seconds, steps = self._timer.update_last_triggered_step(step)
            if seconds and steps is not None:
                tag, rate = f"{base_name(self._global_step_tensor)}/sec", steps / seconds  # type: ignore[arg-type]
                logging.info("%s: %g", tag, rate)
                if self._summary_writer is not None:
                    summary = protos.Summary(value=[{"tag": tag, "simple_value": rate}])
                    self._summary_writer.add_summary(summary, step)


class SummarySaverHook(_WritingHook):
    """Fetches and writes summaries every so often."""

    def __init__(
        self,
        save_steps: int | None = None,
        save_secs: float | None = None,
        output_dir: str | None = None,
        summary_writer: FileWriter | None = None,
        scaffold: Scaffold | None = None,
        summary_op: Tensor | list[Tensor] | None = None,
    ) -> None:
        if (scaffold is None) == (summary_op is None):
            raise ValueError("Exactly one of scaffold or summary_op must be provided.")
        if output_dir is None and summary_writer is None:
            raise ValueError("The hook needs an output_dir or a summary_writer.")
        self._timer = SecondOrStepTimer(save_secs, save_steps)
        self._output_dir, self._summary_writer = output_dir, summary_writer
        self._scaffold, self._summary_op = scaffold, summary_op

    def begin(self) -> None:
        super().begin()
        self._next_step: int | None = None

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs:
        self._due = self._next_step is None or self._timer.should_trigger_for_step(self._next_step)
        summaries = self._summary_op if self._scaffold is None else self._scaffold.summary_op
        return SessionRunArgs(
            tf.nest.flatten(summaries) if self._due and summaries is not None else []
        )

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        assert self._summary_writer is not None
        step = self._step(run_context.session)
        if self._next_step is None:
            self._summary_writer.add_session_log(protos.SessionLog(status="START"), step)
        if self._due:
            self._timer.update_last_triggered_step(step)
        for summary in run_values.results:
            self._summary_writer.add_summary(summary, step)
        self._next_step = step + 1


class LoggingTensorHook(SessionRunHook):
    """Logs the values of some tensors every so often, or at the end."""

    def __init__(
        self,
        tensors: Mapping[str, Tensor | str] | Iterable[Tensor | str],
        every_n_iter: int | None = None,
        every_n_secs: float | None = None,
        at_end: bool = False,
        formatter: Callable[[dict[Any, Any]], str] | None = None,
    ) -> None:
        if every_n_iter is not None and every_n_iter <= 0:
            raise ValueError(f"every_n_iter must be positive, not {every_n_iter}.")
        only_at_end = at_end and every_n_iter is None and every_n_secs is None
        self._timer = None if only_at_end else SecondOrStepTimer(every_n_secs, every_n_iter)
        is_named = isinstance(tensors, Mapping)
        self._tensors = dict(sorted(tensors.items())) if is_named else {t: t for t in tensors}  # type: ignore[union-attr]
        self._at_end, self._formatter = at_end, formatter

    def begin(self) -> None:
        def element(given: Tensor | str) -> Tensor:
            is_node = isinstance(given, str) and ":" not in given
            return get_default_graph().as_graph_element(f"{given}:0" if is_node else given)

        self._fetches, self._runs = list(map(element, self._tensors.values())), 0
        if self._timer is not None:
            self._timer.reset()

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs | None:
        due = self._timer is not None and self._timer.should_trigger_for_step(self._runs)
        return SessionRunArgs(self._fetches) if due else None

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if run_values.results is not None:
            self._log(run_values.results)
        self._runs += 1

    def end(self, session: Session) -> None:
        if self._at_end:
            self._log(session.run(self._fetches))

    def _log(self, values: list[Any]) -> None:
        seconds = self._timer and self._timer.update_last_triggered_step(self._runs)[0]
        named = dict(zip(self._tensors, values, strict=True))
        with np.printoptions(suppress=True):
            if self._formatter is not None:
                logging.info(self._formatter(named))
            else:
                text = ", ".join(f"{tag} = {value!s}" for tag, value in named.items())
                logging.info("%s", text if seconds is None else f"{text} ({seconds:.3f} sec)")


class NanLossDuringTrainingError(RuntimeError):
    """What `NanTensorHook` raises."""

    def __str__(self) -> str:
        return "NaN loss during training."


class NanTensorHook(SessionRunHook):
    """Raises, or only stops, when the loss is NaN."""

    def __init__(self, loss_tensor: Tensor, fail_on_nan_loss: bool = True) -> None:
        self._loss_tensor, self._fail_on_nan_loss = loss_tensor, fail_on_nan_loss

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs:
        return SessionRunArgs(self._loss_tensor)

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if np.isnan(run_values.results).any():
            if self._fail_on_nan_loss:
                raise NanLossDuringTrainingError
            logging.warning("Model diverged with loss = NaN.")
            run_context.request_stop()


class FeedFnHook(SessionRunHook):
    """Feeds each run what a function gives."""

    def __init__(self, feed_fn: Callable[[], Feeds]) -> None:
        self.feed_fn = feed_fn

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs:
        return SessionRunArgs(None, self.feed_fn())


class FinalOpsHook(SessionRunHook):
    """Fetches something at the end, and keeps it as `final_ops_values`."""

    def __init__(self, final_ops: Nest, final_ops_feed_dict: Feeds | None = None) -> None:
        self._final_ops, self._feeds, self.final_ops_values = final_ops, final_ops_feed_dict, None

    def end(self, session: Session) -> None:
        if self._final_ops is not None:
            self.final_ops_values = session.run(self._final_ops, self._feeds)


class ProfilerHook(_WritingHook):
    """Writes how long a run took as a Chrome trace, every so often. A run is one fused event."""

    def __init__(
        self,
        save_steps: int | None = None,
        save_secs: float | None = None,
        output_dir: str = "",
        show_dataflow: bool = True,
        show_memory: bool = False,
    ) -> None:
        if show_memory:
            raise NotImplementedError("ProfilerHook does not support show_memory.")
        self._timer = SecondOrStepTimer(save_secs, save_steps)
        self._output_dir, self._summary_writer = output_dir or ".", None
        self._next_step: int | None = None

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs | None:
        # The first run compiles, so it is not traced.
        due = self._next_step is not None and self._timer.should_trigger_for_step(self._next_step)
        self._due = due
        return (
            SessionRunArgs(None, None, protos.RunOptions(trace_level="FULL_TRACE")) if due else None
        )

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        step = self._step(run_context.session)
        if self._next_step is None or self._due:
            self._timer.update_last_triggered_step(step - (not self._due))
        if self._due:
            assert self._summary_writer is not None
            devices = run_values.run_metadata.step_stats.dev_stats
            events = [
                {"ph": "X", "name": node.node_name, "pid": number, "tid": 0}
                | {"ts": node.all_start_micros, "dur": node.all_end_rel_micros}
                for number, device in enumerate(devices)
                for node in device.node_stats
            ]
            path = filesystem.join(self._summary_writer.get_logdir(), f"timeline-{step}.json")
            filesystem.replace_bytes(path, json.dumps({"traceEvents": events}).encode())
            self._summary_writer.add_run_metadata(run_values.run_metadata, f"step_{step}")
        self._next_step = step + 1
