"""The training loop, its four stages, and their data."""
