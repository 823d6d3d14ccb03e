"""Element-wise ops, reductions, ranking, searching and Fourier transforms."""
