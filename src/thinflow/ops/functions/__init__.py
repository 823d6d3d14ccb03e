"""The public functions that gradients and the layers below `api` call, and the operators."""
