"""Devices: their names, where an op runs, and how it is issued."""
