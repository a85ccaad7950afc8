"""A build's two passes over the meshes: probing those that need it, and building what is left."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from shapehd.config import Config
from shapehd.flows.build.align import align, comparable
from shapehd.flows.build.jobs import Job, Recipes
from shapehd.flows.build.plan import Survey, survey
from shapehd.meshes.digests import Digests
from shapehd.meshes.layouts import Source
from shapehd.meshes.tree import Tree
from shapehd.store.shards import PARTS, Part, Record, Work
from shapehd.workspace import Workspace

RunJobs = Callable[[str, list[Job], bool], dict[str, str]]
"""Takes the arguments of `Dispatcher.run`."""


@dataclass
class Passes:
    root: Path
    workspace: Workspace
    config: Config
    recipes: Recipes
    digests: Digests
    run_jobs: RunJobs
    skipped: dict[str, str]
    """Each source that turns out to be of no use is added, by its path, with the reason."""
    built: list[str] = field(default_factory=list)
    """These are the paths of the sources that were not reused."""
    _probes: Mapping[str, Record] = field(default_factory=dict)

    def run(
        self, name: str, sources: Sequence[Source], parts: Sequence[Part]
    ) -> tuple[list[Source], Survey]:
        """Return the usable sources with their final axes, and what is then stored of them."""
        stored = self._survey(sources, PARTS)
        # A mesh is probed to find its axes, or to see whether earlier parsers read it rightly.
        old = [source for source in sources if self.config.meshes and stored.is_old(source)]
        if probed := sorted({*old, *comparable(sources, self.config.source)}, key=lambda s: s.path):
            will_render = any(job.renders for job in stored.jobs(sources, parts))
            probing = self._survey(probed, ["probes"])
            probing = self._complete("probe", probed, ["probes"], probing, will_render)
            self._probes = probing.made["probes"]
            sources = align(self._usable(sources), self._probes, self.config.source, self.workspace)
            stored = self._survey(sources, PARTS)
        self.built = [job.source.path for job in stored.jobs(sources, parts)]
        stored = self._complete(name, sources, parts, stored)
        return self._usable(sources), stored

    def _usable(self, sources: Sequence[Source]) -> list[Source]:
        return [source for source in sources if source.path not in self.skipped]

    def _survey(self, sources: Sequence[Source], parts: Sequence[Work]) -> Survey:
        tree, folder = Tree(self.root), self.workspace.dataset
        return survey(tree, folder, sources, self.recipes, self.digests, parts, self._probes)

    def _complete(
        self,
        name: str,
        sources: Sequence[Source],
        parts: Sequence[Work],
        stored: Survey,
        will_render: bool = False,
    ) -> Survey:
        """Run the jobs that a survey leaves, and return the next survey."""
        self.digests.save()
        if jobs := stored.jobs(sources, parts):
            self.skipped |= self.run_jobs(name, jobs, will_render)
            stored = self._survey(sources, [*stored.made])
        self.skipped |= stored.skipped
        for job in stored.jobs(sources, parts):
            self.skipped.setdefault(job.source.path, "its files changed while it was being built")
        return stored
