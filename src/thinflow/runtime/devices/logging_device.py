"""A custom device that notes each op and hands it on."""

from __future__ import annotations

import collections
import logging

from thinflow.core.errors import InvalidArgumentError
from thinflow.core.tensor import EagerTensor
from thinflow.runtime.devices.base import Call
from thinflow.runtime.devices.custom import CustomTensor, register_custom_device
from thinflow.runtime.devices.placement import copy_to

_MOST_ENTRIES = 100_000


class LoggingDevice:
    """Runs ops on `underlying`, keeps their types in `log`, and tells the logger "thinflow.device".

    With `strict_scope_placement`, its tensors may only be used inside its own `tf.device` scope.
    """

    def __init__(
        self, name: str, underlying: str = "CPU:0", strict_scope_placement: bool = False
    ) -> None:
        self.underlying = underlying
        self.strict_scope_placement = strict_scope_placement
        self.log: collections.deque[str] = collections.deque(maxlen=_MOST_ENTRIES)
        self.name = register_custom_device(self, name)

    def execute(self, call: Call) -> list[CustomTensor]:
        if self.strict_scope_placement and call.scope != self.name:
            raise InvalidArgumentError.of(
                f"{call.op.name} has an input on {self.name}, but is outside that device's scope."
            )
        self.log.append(call.op.name)
        logging.getLogger("thinflow.device").info("%s on %s", call.op.name, self.name)
        outputs = call.run(self.underlying, list(map(self.copy_from_device, call.inputs)))
        return [CustomTensor.like(self.name, output, output) for output in outputs]

    def copy_to_device(self, tensor: EagerTensor) -> CustomTensor:
        return CustomTensor.like(self.name, copy_to(tensor, self.underlying), tensor)

    def copy_from_device(self, tensor: EagerTensor) -> EagerTensor:
        if isinstance(tensor, CustomTensor) and tensor.device == self.name:
            return tensor.content
        return tensor
