"""`GradientTape`."""

from thinflow.autodiff.tape import BaseTape


class GradientTape(BaseTape):
    """Records ops in its `with` block, so that their results can be differentiated."""
