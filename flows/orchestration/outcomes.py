"""Telling the operator how each of a workspace's deployed runs ended."""

import json
from typing import Any

import httpx
from apprise import Apprise
from prefect.blocks.abstract import NotificationBlock, NotificationError
from prefect.blocks.notifications import AppriseNotificationBlock, CustomWebhookNotificationBlock
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import FlowRun, filters
from prefect.client.schemas.sorting import FlowRunSort
from prefect.settings import get_current_settings
from pydantic import BaseModel, SecretStr

from shapehd.errors import ShapeHDError
from shapehd.files import write_json
from shapehd.flows.orchestration.artifacts import VERDICT_KEY
from shapehd.flows.orchestration.labels import workspace_tag
from shapehd.flows.orchestration.local_server import without_password
from shapehd.progress import say
from shapehd.workspace import Workspace

_PAGE, _REMEMBERED = 10, 2000
_ENDED = ["COMPLETED", "FAILED", "CRASHED", "CANCELLED"]


def notification_block(url: str) -> NotificationBlock:
    """Return Prefect's block for a service that Apprise knows, or else for a plain webhook."""
    if Apprise().add(url):
        return AppriseNotificationBlock(url=SecretStr(url))
    if not url.startswith(("http://", "https://")):
        raise ShapeHDError("--notify takes a webhook's URL, or one of Apprise's, such as mailto://")
    fields = {"subject": "{{subject}}", "body": "{{body}}", "text": "{{subject}}\n{{body}}"}
    return CustomWebhookNotificationBlock(
        name="shapehd", url=url, json_data=fields, headers=None, cookies=None
    )


class _Ledger(BaseModel):
    seen: list[str] = []
    """The final states that have been reported, and the verdicts."""
    unsent: list[tuple[str, str]] = []


class Reporter:
    """It keeps a ledger in the workspace, so that a restart neither repeats nor drops anything."""

    def __init__(self, workspace: Workspace, client: SyncPrefectClient, url: str | None) -> None:
        self._client, self._tag = client, workspace_tag(workspace)
        self._block, self._is_late = url and notification_block(url), False
        self._path, self._ledger = workspace.prefect / "reported.json", _Ledger()
        if self._path.exists():
            self._ledger = _Ledger(**json.loads(self._path.read_bytes()))
        else:
            self._ledger.seen = [_state_id(run) for run in self._newly_ended()]
            self._save()

    def report(self) -> None:
        for run in self._newly_ended():
            self._note(run)
            self._save()
        while self._block and self._ledger.unsent and self._send(*self._ledger.unsent[0]):
            del self._ledger.unsent[0]
            self._save()

    def _note(self, run: FlowRun) -> None:
        assert run.state
        subject = f"{run.state.name} after {run.total_run_time.total_seconds():.0f} s: {run.name}"
        has_failed = run.state.is_failed() or run.state.is_crashed()
        lines = [run.state.message or ""] if has_failed else []
        lines += (
            verdicts := [text for text in self._verdicts(run) if text not in self._ledger.seen]
        )
        say("\n  ".join([subject, *lines]))
        self._ledger.seen += [_state_id(run), *verdicts]
        if self._block and lines:
            link = f"{without_password(get_current_settings().ui_url or '')}/runs/flow-run/{run.id}"
            self._ledger.unsent.append((f"shapehd: {subject}", "\n".join([*lines, link])))

    def _verdicts(self, run: FlowRun) -> list[str]:
        under: Any = {"parent_flow_run_id": {"any_": [run.id]}}
        runs = [run, *self._client.read_flow_runs(flow_run_filter=filters.FlowRunFilter(**under))]
        wanted: Any = {
            "key": {"any_": [VERDICT_KEY]},
            "flow_run_id": {"any_": [r.id for r in runs]},
        }
        found = self._client.read_artifacts(artifact_filter=filters.ArtifactFilter(**wanted))
        return [str(artifact.data) for artifact in found]

    def _newly_ended(self) -> list[FlowRun]:
        """Read back to a page with nothing new. A run that never began has no time of its end."""
        wanted: Any = {"tags": {"all_": [self._tag]}, "state": {"type": {"any_": _ENDED}}}
        wanted |= {"deployment_id": {"is_null_": False}, "parent_task_run_id": {"is_null_": True}}
        seen, found = set(self._ledger.seen), dict[str, FlowRun]()
        for order in (FlowRunSort.END_TIME_DESC, FlowRunSort.EXPECTED_START_TIME_DESC):
            for offset in range(0, _REMEMBERED // 4, _PAGE):
                page = self._client.read_flow_runs(
                    flow_run_filter=filters.FlowRunFilter(**wanted),
                    sort=order,
                    limit=_PAGE,
                    offset=offset,
                )
                found |= (new := {_state_id(r): r for r in page if _state_id(r) not in seen})
                if not new:
                    break
        return sorted(found.values(), key=lambda run: run.state.timestamp if run.state else 0)

    def _send(self, subject: str, body: str) -> bool:
        assert self._block
        try:
            with self._block.raise_on_failure():
                self._block.notify(body, subject)  # type: ignore[unused-coroutine]
        except (NotificationError, httpx.HTTPError, httpx.InvalidURL) as error:
            if not self._is_late:  # The error's own text would show the URL, which is a secret.
                say(f"A notification is kept until it can be sent ({type(error).__name__})")
            self._is_late = True
            return False
        self._is_late = False
        return True

    def _save(self) -> None:
        del self._ledger.seen[:-_REMEMBERED]
        write_json(self._path, self._ledger.model_dump())


def _state_id(run: FlowRun) -> str:
    """A run that is retried ends again, with a new state."""
    return str(run.state_id)
