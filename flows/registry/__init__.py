"""The MLflow model registry: packaging, versions, promotion and serving."""
