"""Classes for what thinflow lacks, which libraries import, derive from or test for."""

from typing import NoReturn


def unsupported(name: str, subject: str) -> type:
    """A class of this name that has no instances: calling it says that `subject` is missing."""

    def refuse(self: object, *args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError(f"{name} is not available: thinflow does not support {subject}.")

    summary = f"Exists to be imported. thinflow does not support {subject}."
    return type(name, (), {"__init__": refuse, "__doc__": summary, "_is_unsupported": True})
