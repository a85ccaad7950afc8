"""The workspace's locks, as a flow takes them."""

from collections.abc import Iterator
from contextlib import contextmanager

from shapehd.flows.orchestration.artifacts import showing_progress
from shapehd.progress import say
from shapehd.workspace import Part, Workspace


@contextmanager
def waiting_for(workspace: Workspace, part: Part) -> Iterator[None]:
    """Wait for a part of the workspace. Nobody is there to start a deployment's run again."""
    if workspace.is_locked(part):
        with showing_progress():
            say(f"Waiting for another run that is at work on the {part}")
    with workspace.locked(part, wait=True):
        yield
