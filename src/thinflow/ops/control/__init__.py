"""Ops that give a graph its structure: constants, calls, branches and loops."""
