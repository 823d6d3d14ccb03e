"""Ops that only old programs and saved models hold, most of them written in other ops."""
