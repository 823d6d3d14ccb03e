"""The back end for phones: primitives as the MLIR of LiteRT's built-in operators."""
