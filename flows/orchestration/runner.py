"""The process behind `shapehd serve` that runs the deployments."""

import asyncio
import json
import os
import sys
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import FlowRun, filters
from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate
from prefect.client.schemas.sorting import FlowRunSort
from prefect.runner import Runner
from prefect.schedules import Cron
from prefect.states import Cancelled, Crashed, Scheduled

from shapehd.flows.orchestration.artifacts import every
from shapehd.flows.orchestration.deployments import deployment
from shapehd.flows.orchestration.flow_names import DEPLOYED
from shapehd.flows.orchestration.outcomes import Reporter
from shapehd.flows.orchestration.serve import NOTIFY_VARIABLE
from shapehd.flows.tracking.runs import deliver_late
from shapehd.progress import say
from shapehd.settings.nested import Settings
from shapehd.workspace import Workspace

_POLL_SECONDS = 1
_REPORT_SECONDS = 3
_TIDY_SECONDS = 20


def run_deployments(
    folder: str, name: str, defaults: Settings, schedule: str | None, retrain: bool
) -> None:
    workspace, runner = Workspace(folder), Runner(name, _POLL_SECONDS, prefetch_seconds=0)
    ids: list[Any] = []
    parameters = {"meshes": defaults.get("meshes"), "defaults": defaults}
    for flow in DEPLOYED:
        schedules = []
        if schedule and flow == ("pipeline" if retrain else "dataset"):
            nightly = {"if_changed": True, "from_champion": True} if retrain else {}
            schedules = [Cron(schedule, slug="rerun", parameters=nightly)]
        made = deployment(
            flow, name, workspace, parameters, schedules=schedules, concurrency_limit=1
        )
        ids.append(runner.add_deployment(made))

    def tidy() -> None:
        with suppress(Exception), get_client(sync_client=True) as client:  # Next time, then.
            _drop_backlog(client, ids)
            deliver_late(workspace)

    def report() -> None:
        with suppress(Exception):
            reporter.report()

    with get_client(sync_client=True) as client:
        _resume(client, ids)
    url = os.environ.pop(NOTIFY_VARIABLE, None)  # The flows need not know it.
    reporter = Reporter(workspace, get_client(sync_client=True), url)
    tidy()
    print("ready", flush=True)
    sys.stdout = sys.stderr  # The flows' own output is progress.
    try:
        with every(_TIDY_SECONDS, tidy), every(_REPORT_SECONDS, report):
            asyncio.run(runner.start())
    finally:
        with get_client(sync_client=True) as client:
            for run in _runs(client, ids, "RUNNING", "PENDING", "CANCELLING"):
                _close(client, run, Cancelled(message="`shapehd serve` was stopped."))


def _resume(client: SyncPrefectClient, ids: list[UUID]) -> None:
    """Queue again the runs that a killed server left, and free their slots."""
    for run in _runs(client, ids, "CANCELLING"):
        _close(client, run, Cancelled())
    for run in _runs(client, ids, "RUNNING", "PENDING"):
        say(f"Resuming {run.name}")
        _close(client, run, Crashed(message="`shapehd serve` was killed."))
        client.set_flow_run_state(run.id, Scheduled(name="Resuming"), force=True)
    for made in map(client.read_deployment, ids):
        if limit := made.global_concurrency_limit:
            client.update_global_concurrency_limit(
                limit.name, GlobalConcurrencyLimitUpdate(active_slots=0)
            )


def _close(client: SyncPrefectClient, run: FlowRun, state: Any) -> None:
    """End a run whose process is gone, and the runs under it."""
    under = filters.FlowRunFilter(parent_flow_run_id=_one_of([run.id]), state=_in("RUNNING"))
    for other in [*client.read_flow_runs(flow_run_filter=under), run]:
        client.set_flow_run_state(other.id, state.fresh_copy(), force=True)


def _drop_backlog(client: SyncPrefectClient, ids: list[UUID]) -> None:
    """Of the reruns that fell due while another ran, or while the server was down, one will do."""
    now = datetime.now(UTC)
    overdue = [
        run
        for run in _runs(client, ids, "SCHEDULED")
        if run.auto_scheduled and not run.run_count and (run.expected_start_time or now) < now
    ]
    for run in overdue[1:]:
        client.delete_flow_run(run.id)


def _runs(client: SyncPrefectClient, ids: list[UUID], *states: str) -> list[FlowRun]:
    found: list[FlowRun] = []
    wanted = filters.FlowRunFilter(deployment_id=_one_of(ids), state=_in(*states))
    order = FlowRunSort.EXPECTED_START_TIME_ASC
    while page := client.read_flow_runs(flow_run_filter=wanted, sort=order, offset=len(found)):
        found += page
    return found


def _in(*states: str) -> Any:
    return {"type": _one_of(list(states))}


def _one_of(values: list) -> Any:
    return {"any_": values}


if __name__ == "__main__":
    run_deployments(**json.loads(sys.argv[1]))
