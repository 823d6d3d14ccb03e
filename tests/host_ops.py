HOST_OPS = frozenset()
