"""Ops on strings, and lookup tables."""
