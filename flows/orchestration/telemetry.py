"""Keeping Prefect and MLflow from phoning home. Only environment variables can tell them so."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

ENVIRONMENT = {
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",  # What does not arrive is sent again later.
}

_lock, _users, _added = threading.Lock(), list[object](), list[str]()


def disable_telemetry() -> list[str]:
    """Set the variables that the user has not set, for good, and return their names."""
    missing = [name for name in ENVIRONMENT if name not in os.environ]
    os.environ.update({name: ENVIRONMENT[name] for name in missing})
    return missing


@contextmanager
def without_telemetry() -> Iterator[None]:
    """Set the variables while any thread is inside, and then leave the environment as it was."""
    with _lock:
        _users.append(None)
        _added.extend(disable_telemetry())
    try:
        yield
    finally:
        with _lock:
            _users.pop()
            while _added and not _users:
                os.environ.pop(_added.pop(), None)
