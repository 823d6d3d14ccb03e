"""Bytes only: protobuf messages, sorted tables, tensor bundles, TFRecords and file systems."""
