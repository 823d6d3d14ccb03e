"""Ops on variables, tensor lists, queues and locks."""
