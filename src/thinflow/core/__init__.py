"""The vocabulary of every other layer: dtypes, shapes, tensors, graphs, ops and `apply`."""
