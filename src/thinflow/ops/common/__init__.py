"""What the op families share. Nothing here defines an op."""
