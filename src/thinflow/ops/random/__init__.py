"""Random numbers: streams, seeds, distributions and samplers."""
