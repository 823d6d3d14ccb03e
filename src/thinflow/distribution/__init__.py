"""Strategies for distributing a computation."""
