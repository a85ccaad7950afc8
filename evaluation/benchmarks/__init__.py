"""The test sets: rendered views, and photo benchmarks."""
