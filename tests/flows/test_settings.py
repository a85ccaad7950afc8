"""What a command inherits from earlier ones, and what it does not."""

import numpy as np
import pytest
from helpers import config_of, shapehd_cli, write_lopsided

import shapehd
from shapehd.config import make_config
from shapehd.errors import ShapeHDError
from shapehd.machine import has_gpu
from shapehd.settings.resolution import record_build, resolve
from shapehd.workspace import Workspace


@pytest.fixture
def build(tmp_path):
    """Return a function that records a build with some flags, and returns its config."""

    def record(parts=("views", "grids"), defaults=None, **given):
        resolved = resolve(space := Workspace(tmp_path), given, defaults=defaults, builds=parts)
        record_build(space, resolved, "state", {})
        return resolved.config

    return record


def test_the_default_preset_follows_the_meshes_and_no_other_flag_lasts(build, tmp_path):
    assert build(seed=7).preset == "demo"
    one_off = {"preset": "demo", "seed": 3, "finetune": {"steps": 0}, "cluster": "tcp://a"}
    build(meshes="/a", source={"limit": 1, "categories": "chair"}, render={"views": 2}, **one_off)
    config = config_of(tmp_path)
    assert config == make_config({"meshes": "/a", "preset": "gpu" if has_gpu() else "cpu"})


def test_a_gpu_gets_our_design_at_the_papers_size(build, monkeypatch):
    monkeypatch.setattr("shapehd.settings.resolution.has_gpu", lambda: True)
    config, cpu = build(meshes="/a"), build(meshes="/a", device="cpu")
    assert (config.preset, cpu.preset) == ("gpu", "cpu") and config.stages == cpu.stages
    assert config.network.has_resnet18 and config.network.image_size == 256


def test_what_describes_a_source_stays_with_that_source_alone(build):
    build(meshes="/a", source={"up": "z", "front": "-y"}, render={"views": 4, "hdri": "/maps"})
    other = build(meshes="/b", source={"axes": {"sofa": {"front": "x"}}})
    assert (other.source.up, other.render.views, other.render.hdri) == ("y", 20, None)
    assert build().source.axes["sofa"].front == "x"

    assert build(meshes="/a", render={"views": 2, "seed": 1}).render.views == 2
    again = build()
    assert (again.source.up, again.source.axes, str(again.render.hdri)) == ("z", {}, "/maps")
    assert (again.render.views, again.render.seed) == (4, 0)
    build(source={"front": "x"}, render={"hdri": ""})
    assert (build().source.front, build().render.hdri) == ("x", None)


def test_of_the_file_and_a_sources_flags_the_later_wins(build, tmp_path):
    file = tmp_path / "settings.toml"
    file.write_text('meshes = "/a"\nsource = { up = "z", front = "x" }\nrender.views = 3')
    assert build(render={"views": 5}, source={"front": "-x"}).render.views == 5
    assert (build().source.front, build().render.views) == ("-x", 3)
    assert build(meshes="/b").source.up == "y" and str(build().meshes) == "/b"

    file.write_text('meshes = "/c/../a"\nsource = { up = "z", front = "y" }')
    assert (str(build().meshes), build().source.front) == ("/a", "y")
    file.write_text("")
    assert (str(build().meshes), build().source.up) == ("/a", "z")


def test_a_deployments_defaults_are_for_its_own_runs_and_its_own_meshes(build):
    defaults = {"meshes": "/a", "source": {"up": "x"}, "shape": {"steps": 5}}
    assert build(defaults=defaults, shape={"batch": 6}).shape.steps == 5
    assert build().shape.steps > 5 and build(defaults=defaults, meshes="/b").source.up == "y"


def test_a_dataset_with_no_record_of_its_meshes_is_not_swapped_for_the_samples(workspace):
    (workspace / "dataset/sources.json").unlink()
    with pytest.raises(ShapeHDError, match="no record of where its meshes are"):
        resolve(Workspace(workspace), {}, builds=["grids"])


def test_prune_keeps_what_a_flag_left_out_and_frees_what_was_replaced(servers, tmp_path):
    def cli(*words, **options):
        return shapehd_cli(*words, cwd=tmp_path, env=servers, **options)

    for index in range(4):
        write_lopsided(tmp_path / f"meshes/jig/{index}.obj", index)
    (tmp_path / "workspace").mkdir()
    (file := tmp_path / "workspace/settings.toml").write_text(text := "# Mine.\nworkers = 1\n")
    cli("dataset", "meshes", "--up=z", "--front=-y", "--views", "2")
    whole = shapehd.open_dataset(tmp_path / "workspace")

    run = cli("dataset", "--limit", "1", "--views", "1", "--prune")
    assert "1 found" in run.stdout and "Freed 0.0 MB" in run.stdout
    assert "From settings.toml: workers=1" in run.stderr and "source.up=z" in run.stderr
    assert file.read_text() == text

    file.write_text("")
    run = cli("dataset", "--prune")
    assert "4 found, 0 built, 4 reused" in run.stdout
    assert [path.name for path in whole.folder.glob("states/*")] == [whole.state]
    assert len(list(whole.folder.glob("views/*"))) == whole.places.view_shard.nunique()


@pytest.mark.usefixtures("flows")
def test_voxelizing_keeps_the_views_and_a_failed_build_leaves_no_trace(tmp_path):
    from shapehd.flows.dataset import render, voxelize

    write_lopsided(tmp_path / "meshes/jig/a.obj")
    voxelize(space := tmp_path / "workspace", tmp_path / "meshes")
    render(space, views=1, settings={"source": {"limit": 1}})
    grid = shapehd.open_dataset(space).occupancy("jig/a.obj")
    with pytest.raises(ShapeHDError, match="no category"):
        voxelize(space, settings={"source": {"up": "x", "categories": "typo"}})
    voxelize(space)
    data = shapehd.open_dataset(space)
    assert len(data.views) == 1 and np.array_equal(data.occupancy("jig/a.obj"), grid)
