"""Turns the steps of a graph into primitives, for given shapes and for any back end."""
