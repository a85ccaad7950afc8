import io
import zipfile

import numpy as np
import pytest
import trimesh
from helpers import load_source, lopsided, write_lopsided, write_triangles
from PIL import Image

from shapehd.config import SourceConfig
from shapehd.errors import ShapeHDError
from shapehd.geometry.frames import to_world
from shapehd.meshes import limits, reader
from shapehd.meshes.formats.tokenizer import tokenize
from shapehd.meshes.mesh import load_mesh
from shapehd.meshes.reader import Reader
from shapehd.meshes.sources import find_sources
from shapehd.meshes.tree import Tree
from shapehd.samples.meshes import write_samples
from shapehd.voxelize.solid import voxelize

CORNERS = "v 0 0 0\nv 1 0 0\nv 0 1 0\nvt 0 0\nvt 1 0\nvt 0 1\n"
GREEN = [[[0, 255, 0]]]


def load(root, name):
    return load_mesh(Reader(Tree(root), name), "y", "-z")


def write_textured(folder, image):
    """Write one triangle that is green unless its texture is found."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "a.mtl").write_text(f"newmtl a\nKd 0 1 0\nmap_Kd {image}\n")
    (folder / "a.obj").write_text(f"mtllib a.mtl\n{CORNERS}usemtl a\nf 1/1 2/2 3/3\n")


def used(mesh):
    return mesh.textures[mesh.sides[0, 0]].tolist()


def test_numbers_are_read_as_python_reads_them():
    random = np.random.default_rng(0)
    values = random.normal(size=300) * 10.0 ** random.integers(-12, 12, 300)
    tokens = [format(value, style) for value in values for style in ("f", ".9e", "+.3G", ".0f")]
    read = tokenize(" ".join([*tokens, ".5", "5.", "1,5", "1,5,2", "x", "-"]).encode()).numbers
    np.testing.assert_allclose(read, [*map(float, tokens), 0.5, 5, 1.5, *[np.nan] * 3], rtol=1e-14)


@pytest.mark.parametrize("suffix", ["obj", "OFF", "ply", "stl", "glb", "dae"])
def test_every_format_gives_the_same_grid(tmp_path, suffix):
    write_lopsided(tmp_path / f"a.{suffix}")
    expected = voxelize(to_world(lopsided(), "y", "-z"))
    assert (voxelize(load(tmp_path, f"a.{suffix}").triangles) == expected).all()


def test_a_mesh_with_no_material_has_none(tmp_path):
    (tmp_path / "a.obj").write_text(f"mtllib lost.mtl\n{CORNERS}usemtl a\nf 1/1 2/2 3/3\n")
    files = Reader(Tree(tmp_path), "a.obj")
    mesh = load_mesh(files, "y", "-z")
    assert mesh.textures[mesh.sides[0, 0]] is None and files.missing == {"lost.mtl"}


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
def test_duplicate_faces_become_one_with_a_material_a_side(tmp_path, saved):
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
    assert mesh.uv[0, 1, mesh.triangles[0, :, 1].argmax()].tolist() == [0, 0]


@pytest.mark.parametrize(
    "written",
    ["wood.png", "WOOD.PNG", r"C:\My Files\wood.png", '"./wood.png"', "-s 2 2 1 -bm 1 wood.png"],
)
def test_a_texture_is_found_however_it_is_named(tmp_path, written):
    write_textured(tmp_path, written)
    Image.new("RGB", (1, 2), (9, 8, 7)).save(tmp_path / "wood.png")
    assert used(load(tmp_path, "a.obj")) == [[[9, 8, 7]]] * 2


def test_a_missing_or_damaged_texture_is_counted_and_its_colour_is_used(tmp_path):
    write_textured(tmp_path, "wood.png")
    for _ in range(2):
        files = Reader(Tree(tmp_path), "a.obj")
        assert used(load_mesh(files, "y", "-z")) == GREEN and files.missing == {"wood.png"}
        (tmp_path / "wood.png").write_text("not a picture")


@pytest.mark.parametrize(
    "written", ["../private.png", "{}/private.png", "link.png", "up/private.png"]
)
def test_a_texture_outside_the_source_is_not_read(tmp_path, written):
    write_textured(root := tmp_path / "meshes", written.format(tmp_path))
    Image.new("RGB", (2, 2)).save(tmp_path / "private.png")
    (root / "link.png").symlink_to(tmp_path / "private.png")
    (root / "up").symlink_to(tmp_path)
    assert used(load(root, "a.obj")) == GREEN


def test_a_concave_face_with_negative_indices_keeps_its_notch(tmp_path):
    outline = [(3, 0), (3, 1), (1, 1), (1, 4), (0, 4), (0, 0)]
    text = "".join(f"v {x} {y} 0\n" for x, y in outline) + "f -6 -5 -4 \\\n -3 -2 -1\n"
    (tmp_path / "a.obj").write_text(text)
    areas = load(tmp_path, "a.obj").areas[:, 2] / 2
    assert areas.min() > 0 and areas.sum() == pytest.approx(6 / 25)  # The diagonal was 5.


def test_modelnets_glued_header_is_read(tmp_path):
    (tmp_path / "a.off").write_text("OFF4 1 0\n0 0 0\n3 0 0\n3 4 0\n0 4 0\n4 0 1 2 3\n")
    assert load(tmp_path, "a.off").areas[:, 2].sum() / 2 == pytest.approx(12 / 25)


def test_a_copy_has_the_same_signature_and_a_sibling_does_not(tmp_path):
    write_lopsided(tmp_path / "a.obj")
    write_lopsided(tmp_path / "sibling.obj", 1)
    finer = trimesh.Trimesh(**trimesh.triangles.to_kwargs(lopsided())).subdivide().triangles
    write_triangles(tmp_path / "copy.stl", finer[::-1][..., [2, 0, 1]] * (-7, 7, 7) + 3)
    a, copy, sibling = (load(tmp_path, n).signature() for n in ("a.obj", "copy.stl", "sibling.obj"))
    assert copy == pytest.approx(a, abs=1e-5) and sibling != pytest.approx(a, abs=1e-3)


def test_each_limit_is_named(tmp_path, monkeypatch):
    write_textured(tmp_path, "vast.png")
    Image.new("1", (12000, 12000)).save(tmp_path / "vast.png")
    with pytest.raises(ShapeHDError, match="134,217,728 pixels"):
        load(tmp_path, "a.obj")

    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.obj", " " * 10**6)
    (tmp_path / "a.zip").write_bytes(packed.getvalue())
    monkeypatch.setattr(reader, "MAX_BYTES", 10**5)
    with pytest.raises(ShapeHDError, match="100,000 bytes"):
        load(tmp_path, "a.zip/a.obj")

    monkeypatch.setattr(limits, "MAX_TRIANGLES", 47)
    for name in ("b.obj", "b.off", "b.glb"):
        write_lopsided(tmp_path / name)
        with pytest.raises(ShapeHDError, match="47 triangles"):
            load(tmp_path, name)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (CORNERS, "no faces"),
        (f"{CORNERS}f 1 2 4\n", "names a vertex"),
        ("v 1 1 1\nv 1 1 1\nv 1 1 1\nf 1 2 3\n", "one place"),
        ("v 0 0 0\nv nan 0 0\nv 0 1 0\nf 1 2 3\n", "not finite"),
    ],
)
def test_an_unusable_mesh_says_why(tmp_path, text, reason):
    (tmp_path / "a.obj").write_text(text)
    with pytest.raises(ShapeHDError, match=reason):
        load(tmp_path, "a.obj")


def test_the_samples_are_coloured_varied_and_not_rewritten(tmp_path):
    sources = write_samples(tmp_path, 6)
    meshes = [load_source(tmp_path, source) for source in sources]
    assert all(len(np.unique(m.textures[0].reshape(-1, 3), axis=0)) > 1 for m in meshes)
    for start in (0, 6, 12):
        first, *others = (voxelize(mesh.triangles) for mesh in meshes[start : start + 6])
        assert np.mean([(first & grid).sum() / (first | grid).sum() for grid in others]) < 0.7
    before = [Tree(tmp_path).find(source.path) for source in sources]
    assert [Tree(tmp_path).find(source.path) for source in write_samples(tmp_path, 6)] == before


def test_gltf_colours_are_linear(tmp_path):
    mesh = trimesh.creation.box()
    material = trimesh.visual.material.PBRMaterial(baseColorFactor=[0.2, 0.0, 1.0, 1.0])
    mesh.visual = trimesh.visual.TextureVisuals(material=material)
    mesh.export(tmp_path / "a.glb")
    assert load(tmp_path, "a.glb").textures[0].tolist() == [[[124, 0, 255]]]


def test_every_quirky_file_with_faces_loads(real_data):
    root, refused = real_data / "quirky", {}
    for source in find_sources(Tree(root), SourceConfig()).sources:
        try:
            assert voxelize(load_source(root, source).triangles).any()
        except ShapeHDError as error:
            refused[source.path] = str(error)
    faceless = ["trimesh/points_ascii.ply", "trimesh/face_in_group_name.obj"]
    assert refused == dict.fromkeys(faceless, "it has no faces")
