"""Prefect flows, the CLI, and MLflow tracking and registry."""
