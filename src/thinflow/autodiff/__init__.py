"""Differentiation: tapes, gradients of graphs, forward mode, custom gradients, vectorisation."""
