"""Proves from a graph that each row of its results depends on that row of its inputs alone.

Only with that proof may rows from different sources share a call, or one input be cut into several.
`proof.prove` is the way in. It follows the graph with a fact about each tensor, from `facts`.
"""
