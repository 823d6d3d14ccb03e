"""Ops on the parts of sparse and ragged tensors."""
