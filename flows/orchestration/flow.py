"""Prefect's `flow` decorator, without telemetry. A flow's module imports this one first."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from shapehd.flows.orchestration.telemetry import without_telemetry

with without_telemetry():  # Both libraries read the variables as they are imported, too.
    import mlflow  # noqa: F401
    from prefect import Flow

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class _QuietFlow(Flow):
    def __call__(self, *arguments: Any, **named: Any) -> Any:
        with without_telemetry():  # A temporary Prefect server is started in here.
            return super().__call__(*arguments, **named)


def flow(function: Callable[Parameters, Result]) -> Flow[Parameters, Result]:
    return _QuietFlow(function)
