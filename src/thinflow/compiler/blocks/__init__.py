"""Computes what lies between a product that expands and those that shrink it again, block by block.

Attention is the usual case: its scores then never exist whole, however its softmax and masks are
spelt. `regions` finds such values and the axes along which they can be cut, `sweeps` builds the
loops over the blocks, and `splicing` puts those loops in the program. `bands` does the like for
depthwise convolutions and their neighbours.
"""
