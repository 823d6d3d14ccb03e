"""The door to SciPy, which the rarer special functions and matrix ops need."""

from __future__ import annotations

import importlib
from typing import Any


def scipy(module: str) -> Any:
    """One of SciPy's modules, loaded at first use."""
    try:
        return importlib.import_module(f"scipy.{module}")
    except ImportError:
        raise ImportError(
            f"This op needs scipy.{module}. Install the library scipy, which is thinflow's "
            "extra `scipy`."
        ) from None
