"""Decides which functions are converted, and converts them."""

from typing import Any


def converted(function: Any, requested: bool = False) -> Any:
    return function
