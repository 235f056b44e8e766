"""File I/O and argument validation."""
