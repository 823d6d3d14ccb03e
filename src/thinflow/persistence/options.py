"""The options of checkpoints and SavedModels. One that we cannot honour is refused by name."""

from __future__ import annotations

import enum
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

_THIS_MACHINE = re.compile(
    r"(/?job:localhost)?(/?replica:0)?(/?task:0)?(/?(device:)?cpu(:0)?)?", re.IGNORECASE
)


class VariablePolicy(enum.Enum):
    """What a SavedModel records of where its variables are."""

    NONE = None
    SAVE_VARIABLE_DEVICES = "save_variable_devices"
    EXPAND_DISTRIBUTED_VARIABLES = "expand_distributed_variables"


def _check(options: Any, *unsupported: str) -> None:
    kind = type(options).__name__
    for name in unsupported:
        if getattr(options, name) not in (None, False, VariablePolicy.NONE):
            raise NotImplementedError(f"{kind} does not support {name}.")
    device = options.experimental_io_device
    if device and not _THIS_MACHINE.fullmatch(device):
        raise NotImplementedError(
            f"{kind} does not support experimental_io_device={device!r}. Files are read and "
            "written by this process, which is '/job:localhost'."
        )


@dataclass
class CheckpointOptions:
    """How a checkpoint is written or read. An asynchronous save is done when it returns."""

    experimental_io_device: str | None = None
    experimental_enable_async_checkpoint: bool = False
    experimental_write_callbacks: Sequence[Callable[..., Any]] | None = None
    enable_async: bool = False
    experimental_skip_slot_variables: bool = False
    experimental_sharding_callback: Any = None

    def __post_init__(self) -> None:
        _check(self, "experimental_sharding_callback")


@dataclass
class LoadOptions:
    """How a SavedModel is loaded."""

    allow_partial_checkpoint: bool = False
    experimental_io_device: str | None = None
    experimental_skip_checkpoint: bool = False
    experimental_variable_policy: Any = None
    experimental_load_function_aliases: bool = False

    def __post_init__(self) -> None:
        _check(self, "experimental_variable_policy")


@dataclass
class SaveOptions:
    """How a SavedModel is written."""

    namespace_whitelist: Sequence[str] | None = None
    save_debug_info: bool = False
    function_aliases: Mapping[str, Any] | None = None
    experimental_debug_stripper: bool = False
    experimental_io_device: str | None = None
    experimental_variable_policy: Any = None
    experimental_custom_gradients: bool = True
    experimental_image_format: bool = False
    experimental_skip_saver: bool = False
    experimental_sharding_callback: Any = None
    extra_tags: Sequence[str] | None = None

    def __post_init__(self) -> None:
        _check(
            self,
            "save_debug_info",
            "experimental_debug_stripper",
            "experimental_variable_policy",
            "experimental_image_format",
            "experimental_sharding_callback",
        )
