"""Irregular algorithms, written as plain loops for `prim.kernel`. A module has one family."""
