"""Runs ops and functions on accelerators, through the PJRT client of jaxlib."""
