import os
import sys

import numpy as np
import pytest
import trimesh
from helpers import lopsided, write_lopsided
from PIL import Image

from shapehd.config import SourceConfig
from shapehd.errors import ShapeHDError
from shapehd.frames import to_world
from shapehd.meshes.mesh import load_mesh
from shapehd.meshes.sources import Source, find_sources
from shapehd.samples.meshes import write_samples
from shapehd.voxelize.solid import voxelize

CORNERS = "v 0 0 0\nv 1 0 0\nv 0 1 0\nvt 0 0\nvt 1 0\nvt 0 1\n"


def load(root, name):
    return load_mesh(root, Source(name, "any", name, "y", "-z"))


def test_layouts_are_recognised(tmp_path):
    names = {
        "02958343/abc/model.obj": ("02958343/abc", "car", "y", "x"),
        "03001627/abc/models/model_normalized.obj": ("03001627/abc", "chair", "y", "-z"),
        "chair/train/a.off": ("chair/train/a.off", "chair", "z", "-y"),
        "sofa/test/b.off": ("sofa/test/b.off", "sofa", "z", "-x"),
        "lamp/deep/er/A.STL": ("lamp/deep/er/A.STL", "lamp", "x", "y"),
        "loose.glb": ("loose.glb", tmp_path.name, "x", "y"),
    }
    for name in [*names, "lamp/notes.txt", "lamp/._A.STL", ".git/a.obj"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "lamp/loop").symlink_to(tmp_path)
    found = find_sources(tmp_path, SourceConfig(up="X", front="+y"))
    assert {s.path: (s.shape_id, s.category, s.up, s.front) for s in found} == names
    assert len(find_sources(tmp_path, SourceConfig(), ignoring=tmp_path / "lamp/deep")) == 5
    assert find_sources(tmp_path / "02958343", SourceConfig())[0].category == "car"


@pytest.mark.skipif(sys.platform != "linux", reason="others allow no such name")
def test_a_file_name_that_is_not_utf8_is_named(tmp_path):
    (tmp_path / os.fsdecode(b"caf\xe9.obj")).touch()
    with pytest.raises(ShapeHDError, match="rename 'caf"):
        find_sources(tmp_path, SourceConfig())


@pytest.mark.parametrize("suffix", ["obj", "OFF", "ply", "stl", "glb", "dae"])
def test_every_format_gives_the_same_grid(tmp_path, suffix):
    write_lopsided(tmp_path / f"a.{suffix}")
    expected = voxelize(to_world(lopsided(), "y", "-z"))
    assert (voxelize(load(tmp_path, f"a.{suffix}").triangles) == expected).all()


def test_a_mesh_with_no_material_has_none(tmp_path):
    (tmp_path / "a.obj").write_text(f"mtllib lost.mtl\n{CORNERS}usemtl a\nf 1/1 2/2 3/3\n")
    mesh = load(tmp_path, "a.obj")
    assert mesh.textures == (None,)
    assert mesh.inputs["lost.mtl"] is None


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace(" ", "\t").encode(),
        lambda text: text.replace("\n", " \n\n  ").encode(),
        lambda text: f"# café\n{text}".encode("cp1252"),
    ],
    ids=["clean", "crlf-bom", "cr", "tabs", "indented", "cp1252"],
)
def test_twin_faces_become_one_with_a_material_a_side(tmp_path, saved):
    (tmp_path / "models").mkdir()
    Image.new("RGB", (4, 2), (0, 0, 255)).save(tmp_path / "blue.png")
    materials = "newmtl red\nKd 1 0 0\nnewmtl blue\nKd 1 1 1\nmap_Kd ..\\blue.png\n"
    faces = "usemtl red\nf 1 2 3\nusemtl blue\nf 3/3 2/2 1/1\n"
    (tmp_path / "models/a.mtl").write_bytes(saved(materials))
    (tmp_path / "models/a.obj").write_bytes(saved(f"{CORNERS}mtllib a.mtl\n{faces}"))
    mesh = load(tmp_path, "models/a.obj")

    assert len(mesh.triangles) == 1
    toward_plus_z, toward_minus_z = mesh.sides[0][:: round(mesh.normals[0, 2])]
    assert mesh.textures[toward_plus_z].tolist() == [[[255, 0, 0]]]
    assert mesh.textures[toward_minus_z].tolist() == [[[0, 0, 255]] * 4] * 2
    # The texture's top left is at the corner that is highest.
    assert mesh.uv[0, mesh.triangles[0, :, 1].argmax()].tolist() == [0, 0]


def test_a_texture_outside_the_source_is_not_read(tmp_path):
    (root := tmp_path / "meshes").mkdir()
    Image.new("RGB", (2, 2)).save(tmp_path / "private.png")
    (root / "a.mtl").write_text("newmtl a\nKd 0 1 0\nmap_Kd ../private.png\n")
    (root / "a.obj").write_text(f"mtllib a.mtl\n{CORNERS}usemtl a\nf 1/1 2/2 3/3\n")
    assert load(root, "a.obj").textures[0].tolist() == [[[0, 255, 0]]]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (CORNERS, "no faces"),
        ("v 0 0 0\nv 1 0 0\nv 2 0 0\nf 1 2 3\n", "an area"),
        ("v 0 0 0\nv nan 0 0\nv 0 1 0\nf 1 2 3\n", "not finite"),
    ],
)
def test_an_unusable_mesh_says_why(tmp_path, text, reason):
    (tmp_path / "a.obj").write_text(text)
    with pytest.raises(ShapeHDError, match=reason):
        load(tmp_path, "a.obj")


def test_the_samples_are_coloured_varied_and_not_rewritten(tmp_path):
    sources = write_samples(tmp_path, 6)
    meshes = [load_mesh(tmp_path, source) for source in sources]
    assert all(len(np.unique(m.textures[0].reshape(-1, 3), axis=0)) > 1 for m in meshes)
    for start in (0, 6, 12):
        first, *others = (voxelize(mesh.triangles) for mesh in meshes[start : start + 6])
        assert np.mean([(first & grid).sum() / (first | grid).sum() for grid in others]) < 0.7
    assert [load_mesh(tmp_path, s).inputs for s in write_samples(tmp_path, 6)] == [
        mesh.inputs for mesh in meshes
    ]


def test_gltf_colours_are_linear(tmp_path):
    mesh = trimesh.creation.box()
    material = trimesh.visual.material.PBRMaterial(baseColorFactor=[0.2, 0.0, 1.0, 1.0])
    mesh.visual = trimesh.visual.TextureVisuals(material=material)
    mesh.export(tmp_path / "a.glb")
    assert load(tmp_path, "a.glb").textures[0].tolist() == [[[124, 0, 255]]]


def test_every_quirky_file_with_a_surface_loads(real_data):
    root, refused = real_data / "quirky", set()
    for source in find_sources(root, SourceConfig()):
        try:
            load_mesh(root, source)
        except ShapeHDError:
            refused.add(source.path)
    # Two have no faces, and in three all vertices lie on one line.
    assert refused == {
        "trimesh/points_ascii.ply",
        "trimesh/face_in_group_name.obj",
        "pytorch3d/missing_files_obj/model.obj",
        "pytorch3d/missing_files_obj/model2.obj",
        "pytorch3d/obj_mtl_no_image/model.obj",
    }
