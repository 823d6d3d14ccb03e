"""Graphs as protobuf messages, object graphs, checkpoints and SavedModels."""
