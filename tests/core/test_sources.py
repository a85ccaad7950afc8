import os
import shutil
import sys
from collections import Counter

import numpy as np
import pytest
from helpers import load_source, lopsided, write_triangles

from shapehd.config import SourceConfig
from shapehd.errors import ShapeHDError
from shapehd.meshes.sources import find_sources
from shapehd.meshes.tree import Tree
from shapehd.voxelize.solid import voxelize


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def find(root, **settings):
    return find_sources(Tree(root), SourceConfig(**settings)).sources


def test_layouts_are_recognised(tmp_path):
    names = {
        "02958343/abc/model.obj": ("02958343/abc", "car", "y", "x"),
        "03001627/abc/models/model_normalized.obj": ("03001627/abc", "chair", "y", "-z"),
        "chair/train/chair_0001.off": ("chair/train/chair_0001.off", "chair", "z", "-y"),
        "sofa/test/sofa_0681.off": ("sofa/test/sofa_0681.off", "sofa", "z", "-x"),
        "lamp/deep/er/A.STL": ("lamp/deep/er/A.STL", "lamp", "y", "-z"),
        "loose.glb": ("loose.glb", tmp_path.name, "y", "-z"),
    }
    touch(tmp_path, *names, "lamp/a.txt", "lamp/._A.STL", ".git/a.obj", "02958343/abc/points.ply")
    (tmp_path / "lamp/loop").symlink_to(tmp_path)
    found = find(tmp_path)
    assert {s.path: (s.shape_id, s.category, s.up, s.front) for s in found} == names
    flagged = [(s.up, s.front) for s in find(tmp_path, up="X", front="+y")]
    assert flagged == [("y", "x"), ("y", "-z"), *[("x", "y")] * 4]
    assert len(find_sources(Tree(tmp_path), SourceConfig(), tmp_path / "lamp/deep").sources) == 5
    assert find(tmp_path / "02958343")[0].category == "car"


def test_one_chair_gives_one_grid_from_v1_from_v2_and_from_a_zip(tmp_path):
    x, y, z = lopsided().transpose(2, 0, 1)
    write_triangles(tmp_path / "v2/03001627/abc/models/model_normalized.obj", lopsided())
    write_triangles(tmp_path / "v1/03001627/abc/model.obj", 0.3 * np.dstack([-z, y, x]) + 1)
    shutil.make_archive(tmp_path / "zips/03001627", "zip", tmp_path / "v2")
    grids = []
    for root in (tmp_path / name for name in ("v2", "v1", "zips", "zips/03001627.zip")):
        (source,) = find(root)
        assert (source.shape_id, source.category) == ("03001627/abc", "chair")
        grids.append(voxelize(load_source(root, source).triangles))
    assert all((grid == grids[0]).all() for grid in grids)


def test_real_models_look_the_same_in_a_zip(real_data, tmp_path):
    root = real_data / "shapenet/ShapeNetCore.v2"
    shutil.make_archive(tmp_path / "02828884", "zip", root, "02828884")
    pairs = list(zip(find(root, categories="bench"), find(tmp_path), strict=True))
    assert pairs
    for loose, packed in pairs:
        a, b = load_source(root, loose), load_source(tmp_path, packed)
        np.testing.assert_equal((a.triangles, a.uv, a.textures), (b.triangles, b.uv, b.textures))


@pytest.mark.skipif(sys.platform != "linux", reason="others allow no such name")
def test_a_broken_zip_or_name_is_skipped(tmp_path):
    touch(tmp_path, "a.obj", "cut.zip", os.fsdecode(b"caf\xe9.obj"))
    found = find_sources(Tree(tmp_path), SourceConfig())
    assert [source.path for source in found.sources] == ["a.obj"]
    assert "zip file" in found.faults["cut.zip"] and "UTF-8" in found.faults["caf?.obj"]


@pytest.fixture
def shapenet(tmp_path):
    synsets = ("03001627", "02958343", "02691156", "04379243", "03797390")
    touch(tmp_path, *(f"{synset}/{n}/model.obj" for synset in synsets for n in range(5)))
    return tmp_path


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ("chair,car,plane", "car chair plane"),
        (" Airplane; 3001627 ", "chair plane"),
        ("paper3,mug", "car chair mug plane"),
        ("paper13", "car chair plane table"),
    ],
)
def test_categories_go_by_name_synset_or_set(shapenet, asked, expected):
    assert {source.category for source in find(shapenet, categories=asked)} == set(expected.split())


def test_a_higher_cap_keeps_the_shapes_of_a_lower_one(shapenet):
    few, more = find(shapenet, limit=2), find(shapenet, limit=3)
    assert set(Counter(source.category for source in few).values()) == {2} and set(few) < set(more)


def test_a_category_can_have_its_own_axes(shapenet):
    found = find(shapenet, axes={"airplane": {"front": "z"}, "04379243": {"up": "-Y"}})
    turned = {s.category: (s.up, s.front) for s in found if (s.up, s.front) != ("y", "x")}
    assert turned == {"plane": ("y", "z"), "table": ("-y", "x")}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"categories": "chiar"}, "no category 'chiar'; the meshes have car, chair"),
        ({"categories": "sofa"}, "no mesh is of sofa"),
        ({"axes": {"car": {"up": "x"}}}, "bad axes for car"),
    ],
)
def test_a_bad_choice_is_named(shapenet, settings, message):
    with pytest.raises(ShapeHDError, match=message):
        find(shapenet, **settings)
