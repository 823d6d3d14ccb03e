"""Strings in bulk: the column type, and native loops over whole columns. It knows no op."""

from thinflow.columns.strings import StringArray, Strings, is_bulk, is_bulk_text

__all__ = ["StringArray", "Strings", "is_bulk", "is_bulk_text"]
