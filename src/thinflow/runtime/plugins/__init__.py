"""Plug-ins: finding them through entry points, checking them, and putting them to work."""
