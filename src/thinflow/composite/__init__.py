"""Values made of several tensors: sparse and ragged tensors, and tensor arrays."""
