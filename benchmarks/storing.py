"""The product's own way from a mesh file to a shard, in this process."""

import time
from pathlib import Path

from shapehd.config import Config
from shapehd.flows.build.builder import Builder
from shapehd.flows.build.jobs import Job, Setup
from shapehd.flows.build.plan import recipes_for
from shapehd.meshes.digests import Digests
from shapehd.meshes.layouts import Source
from shapehd.store.shards import Part


def make_builder(root: Path, scratch: Path, config: Config, variant: str | None) -> Builder:
    recipes = recipes_for(config, Digests(scratch / "digests.json"))
    return Builder(Setup("", root, scratch, config, recipes, variant))


def milliseconds_to_store(builder: Builder, source: Source, part: Part) -> float:
    start = time.perf_counter()
    builder.add(Job(source, (part,)))
    builder.store()
    return 1000 * (time.perf_counter() - start)
