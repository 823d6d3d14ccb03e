"""TensorBoard reads event files inside `silence`. thinflow has no warnings for it to hide."""

from contextlib import nullcontext as silence

__all__ = ["silence"]
