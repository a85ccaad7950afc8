import os
from contextlib import closing

import pytest
from helpers import write_lopsided

from shapehd.config import make_config
from shapehd.flows.plan import Setup, current_rows, missing_work, recipes_for
from shapehd.flows.supervisor import Supervisor
from shapehd.meshes.sources import find_sources
from shapehd.render.variant import best_variant
from shapehd.shards import PARTS


@pytest.fixture
def build(tmp_path):
    """Return a function that builds what is missing, and returns its jobs, skips and rows."""

    def run(size=9, **settings):
        config = make_config({"render": {"views": 2, "samples": 1}} | settings)
        root, folder, recipes = tmp_path / "meshes", tmp_path / f"by-{size}", recipes_for(config)
        sources = find_sources(root, config.source)
        jobs = missing_work(sources, PARTS, current_rows(root, folder, sources, recipes))
        setup, skipped = Setup(root, folder, config, recipes, best_variant()), {}
        with closing(Supervisor(setup, lambda: None)) as supervisor:
            for at in range(0, len(jobs), size):
                skipped |= supervisor.run(jobs[at : at + size])
        made = {job.source.path: job.parts for job in jobs}
        return made, skipped, current_rows(root, folder, sources, recipes)

    for index, name in enumerate("ac"):
        write_lopsided(tmp_path / f"meshes/{name}.obj", index)
    return run


def test_a_shape_that_hangs_costs_only_itself_and_batches_change_nothing(build, tmp_path):
    *_, alone = build(size=1)
    os.mkfifo(tmp_path / "meshes/b.obj")  # Reading it waits for ever.
    _, skipped, together = build(source={"seconds": 6})
    assert list(skipped) == ["b.obj"] and "more than 6 seconds" in skipped["b.obj"]
    for part in PARTS:
        assert sorted(together[part].checksum) == sorted(alone[part].checksum)
        assert set(together[part].shape_id) == {"a.obj", "c.obj"}


def test_a_material_that_turns_up_or_a_new_seed_brings_work(build, tmp_path):
    mesh = tmp_path / "meshes/a.obj"
    mesh.write_text("mtllib a.mtl\nusemtl red\n" + mesh.read_text())
    build()
    assert build()[0] == {}
    (tmp_path / "meshes/a.mtl").write_text("newmtl red\nKd 1 0 0\n")
    assert list(build()[0]) == ["a.obj"]
    assert build(seed=1)[0] == {"a.obj": ("views",), "c.obj": ("views",)}
