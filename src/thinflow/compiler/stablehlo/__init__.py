"""The back end for accelerators: primitives as StableHLO text, which PJRT compiles."""
