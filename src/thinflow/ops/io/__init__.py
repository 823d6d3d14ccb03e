"""Ops that read or write files, media, summaries and the terminal."""
