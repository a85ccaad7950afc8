"""What is on its way to MLflow. It is written to disk first, so a server's outage loses nothing.

Each run has a folder: `events.jsonl`, the files that those name, and a note of how far they have
been delivered. The folder goes when the run has ended and all of it has arrived.
"""

import json
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from mlflow import MlflowClient, entities
from mlflow.exceptions import MlflowException

from shapehd.files import append_json_line, json_lines, write_json
from shapehd.progress import say

Event = dict[str, Any]

_KEY_TAG = "shapehd.key"
_NEVER_ACCEPTED = ("INVALID_PARAMETER_VALUE", "RESOURCE_DOES_NOT_EXIST")


class Outbox:
    """One run's events. Its writer holds `writing`, so a run that was killed can be told."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.key, self.files = folder, folder.name, folder / "files"
        self._events, self._note = folder / "events.jsonl", folder / "delivered.json"
        self.writing = FileLock(folder / "writing.lock", thread_local=False)

    def add(self, kind: str, **fields: Any) -> None:
        event = {"kind": kind, "time": round(1000 * time.time()), **fields}
        append_json_line(self._events, event)

    def deliver(self, client: MlflowClient, experiment: str) -> str | None:
        """Send what has not arrived yet, and return the run's id. Sending twice does no harm."""
        note: Any = json.loads(self._note.read_bytes()) if self._note.exists() else {"bytes": 0}
        with self._events.open("rb") as file:
            file.seek(note["bytes"])
            text = file.read().rpartition(b"\n")[0]
        for kind, alike in groupby(json_lines(text), lambda event: event["kind"]):
            events = list(alike)
            if kind == "start":
                note["run"] = self._start(client, experiment, events[0])
            elif kind == "file":
                note["files"] = [*note.get("files", []), *(event["name"] for event in events)]
            else:
                note["ended"] = note.get("ended") or kind == "end"
                try:
                    self._send(client, note["run"], kind, events)
                except MlflowException as error:
                    if error.error_code not in _NEVER_ACCEPTED:
                        raise
                    say(f"MLflow refused some {kind}: {error}")
        waiting = note.get("files", [])
        note["files"] = [name for name in waiting if not self._upload(client, note, name)]
        if note.get("ended") and not note["files"]:
            shutil.rmtree(self.folder, ignore_errors=True)
        elif text or waiting:
            write_json(self._note, note | {"bytes": note["bytes"] + len(text)})
        return note.get("run")

    def _upload(self, client: MlflowClient, note: dict[str, Any], name: str) -> bool:
        """Artifacts have a store of their own, whose failure must hold up nothing else."""
        try:
            if (self.files / name).exists():
                client.log_artifact(note["run"], str(self.files / name))
        except Exception as error:  # Each kind of store has errors of its own.
            if not note.get("warned"):
                say(f"{name} is kept in {self.files}, until the artifact store takes it: {error}")
            note["warned"] = True
            return False
        return True

    def _start(self, client: MlflowClient, experiment: str, event: Event) -> str:
        def find(key: str) -> str | None:
            runs = client.search_runs([experiment], f"tags.`{_KEY_TAG}` = '{key}'")
            return runs[0].info.run_id if runs else None

        tags = event["tags"] | {_KEY_TAG: self.key}
        if parent := event["parent"] and find(event["parent"]):
            tags["mlflow.parentRunId"] = parent
        return find(self.key) or (
            client.create_run(experiment, event["time"], tags, event["name"]).info.run_id
        )

    def _send(self, client: MlflowClient, run: str, kind: str, events: list[Event]) -> None:
        match kind:
            case "metrics":
                metrics = [
                    entities.Metric(name, value, event["time"], event["step"])
                    for event in events
                    for name, value in event["values"].items()
                ]
                client.log_batch(run, metrics)
            case "params":
                pairs = (pair for event in events for pair in event["values"].items())
                client.log_batch(run, params=[entities.Param(*pair) for pair in pairs])
            case "dataset":
                for event in events:
                    tag = entities.InputTag("mlflow.data.context", event["context"])
                    used = entities.DatasetInput(entities.Dataset(**event["dataset"]), [tag])
                    client.log_inputs(run, [used])
            case "end":
                client.set_terminated(run, events[0]["status"], events[0]["time"])


def deliver_abandoned(folder: Path, deliver: Callable[[Outbox], object]) -> None:
    """Deliver, oldest first, the runs whose processes are gone. One with no end was killed."""
    for events in sorted(folder.glob("*/events.jsonl")):
        box = Outbox(events.parent)
        with suppress(Timeout, FileNotFoundError), box.writing.acquire(timeout=0):
            if not (kinds := {event["kind"] for event in json_lines(events.read_bytes())}):
                continue
            if "end" not in kinds:
                box.add("end", status="KILLED", time=round(1000 * events.stat().st_mtime))
            deliver(box)
