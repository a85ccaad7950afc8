"""Metrics, benchmarks, baselines and reports."""
