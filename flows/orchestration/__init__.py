"""Prefect's server, deployments and work pools."""
