"""Prefect flows, the CLI, and MLflow tracking and registry."""

import os

QUIET = {
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",  # What does not arrive is sent again later.
}

# Both libraries phone home unless these are set before they are imported, so this cannot wait.
os.environ.update({name: value for name, value in QUIET.items() if name not in os.environ})
