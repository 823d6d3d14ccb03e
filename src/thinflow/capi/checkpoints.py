"""`TF_CheckpointReader`."""

from __future__ import annotations

from thinflow.core.dtypes import DType
from thinflow.core.errors import InvalidArgumentError
from thinflow.core.tensor import EagerTensor
from thinflow.formats.checkpoints import open_checkpoint


class Reader:
    def __init__(self, prefix: str) -> None:
        self._files = open_checkpoint(prefix)
        self.names = sorted(self._files.names())

    def has(self, name: str) -> bool:
        return name in self._files

    def dtype(self, name: str) -> DType:
        return self._files.describe(name)[0]

    def rank(self, name: str) -> int:
        return len(self._files.describe(name)[1])

    def dims(self, name: str, rank: int) -> list[int]:
        if rank != self.rank(name):
            raise InvalidArgumentError.of(f"{name!r} has the rank {self.rank(name)}, not {rank}.")
        return list(self._files.describe(name)[1])

    def read(self, name: str) -> EagerTensor:
        return EagerTensor(self._files.read(name), self.dtype(name))
