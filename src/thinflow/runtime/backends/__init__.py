"""Where compiled segments run: each back end compiles them and owns their buffers."""
