"""The child process that renders and voxelizes. It never imports Prefect.

It reads JSON lines: a `Setup`, then batches of jobs. It answers the set-up and each job with one
line, and the batch with another once its shards are on disk.
"""

import faulthandler
import json
import os
import sys
from collections.abc import Iterator

from pydantic import TypeAdapter

from shapehd.flows.plan import Job, Setup, work_key
from shapehd.mesh import load_mesh
from shapehd.render.scenery import Scenery, SceneryError
from shapehd.render.shots import plan_shots
from shapehd.render.surface import textures_of
from shapehd.render.views import render_views, use_variant
from shapehd.seeds import random_for
from shapehd.shards import PARTS, Part, Row, grid_row, view_row, write_shard
from shapehd.voxelize.solid import voxelize


def build_shape(job: Job, setup: Setup, scenery: Scenery) -> dict[Part, list[Row]]:
    """Read a mesh once, and return the rows of the parts that the job asks for."""
    config, shape_id = setup.config, job.source.shape_id
    mesh = load_mesh(setup.root, job.source)
    rows: dict[Part, list[Row]] = {}
    if "grids" in job.parts:
        rows["grids"] = [grid_row(voxelize(mesh.triangles))]
    if "views" in job.parts:
        shots = plan_shots(shape_id, config.render.views, config.seed, scenery)
        textures = textures_of(mesh, random_for(config.seed, shape_id, "material"))
        views = render_views(mesh, textures, shots, config.render)
        rows["views"] = [
            view_row(view, shot.background)
            | {"view": index, "azimuth": shot.azimuth, "elevation": shot.elevation}
            for index, (shot, view) in enumerate(zip(shots, views, strict=True))
        ]
    for part, made in rows.items():
        key = work_key(setup.recipes[part], job.source, mesh.inputs)
        for row in made:
            row.update(shape_id=shape_id, key=key, inputs=list(mesh.inputs))
    return rows


def _answers() -> Iterator[dict[str, str]]:
    setup = TypeAdapter(Setup).validate_json(input())
    use_variant(setup.variant, threads=1)
    scenery = Scenery(setup.config.render)
    yield {}
    for line in sys.stdin:
        batch: dict[Part, list[Row]] = {part: [] for part in PARTS}
        for job in TypeAdapter(list[Job]).validate_json(line):
            # This watchdog is a C thread, so it can end a process that is stuck in native code.
            faulthandler.dump_traceback_later(setup.config.source.seconds, exit=True)
            try:
                for part, rows in build_shape(job, setup, scenery).items():
                    batch[part] += rows
                yield {}
            except SceneryError:
                raise
            except Exception as error:  # Mesh parsers fail in every way there is.
                yield {"skipped": str(error) or type(error).__name__}
            finally:
                faulthandler.cancel_dump_traceback_later()
        for part, rows in batch.items():
            if rows:
                write_shard(setup.folder, part, rows)
        yield {}


def main() -> None:
    # Native code prints to standard output, so the answers get a descriptor of their own.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    try:
        for answer in _answers():
            print(json.dumps(answer), file=answers)
    except (SceneryError, OSError) as error:
        print(json.dumps({"failed": str(error)}), file=answers)


if __name__ == "__main__":
    main()
