"""The names and tags by which an operator finds a run."""

from typing import Any

from prefect import get_client

from shapehd.config import Config
from shapehd.flows.orchestration.artifacts import flow_run
from shapehd.seeds import fingerprint
from shapehd.workspace import Workspace


def workspace_tag(workspace: Workspace) -> str:
    """On a team's server, many workspaces have the same name."""
    return f"workspace:{workspace.root.name}-{fingerprint(workspace.root)[:6]}"


def label_run(what: str, workspace: Workspace, config: Config | None = None) -> None:
    """Tag the Prefect run in progress, and name it, unless whoever started it chose a name."""
    if not (run := flow_run()):
        return
    tags, name = {"shapehd", workspace_tag(workspace), *run.tags}, f"{what}: {workspace.root.name}"
    if config:
        source = config.meshes.name if config.meshes else "samples"
        tags |= {f"source:{source}", f"preset:{config.preset}"}
        name = f"{what}: {', '.join(filter(None, [config.name, source, config.preset]))}"
    with get_client(sync_client=True) as client:
        client.update_flow_run(run.id, name=name if _is_random(run.name) else run.name, tags=tags)


def _is_random(name: str) -> bool:
    """Prefect makes up names such as `brave-otter`, from the word lists of `coolname`."""
    from coolname.data import config

    lists: Any = [own for kind, own in config.items() if kind.startswith("animal")]
    first, _, last = name.partition("-")
    return first.islower() and any(last in own.get("words", ()) for own in lists)
