"""Runs a graph as host steps and compiled segments, on any back end."""
