"""No file of the user's is replaced, unless she named it or gave `--overwrite`."""

import json
import shutil
import sqlite3

import numpy as np
import pytest
from helpers import shapehd_cli
from PIL import Image

import shapehd
from shapehd.errors import ShapeHDError
from shapehd.files.user_cache import cached_array, create_database
from shapehd.flows.build.export import export
from shapehd.samples.meshes import write_samples
from shapehd.workspace import Workspace


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def test_reconstruct_replaces_only_its_own_files(project, data, tmp_path):
    def cli(*words, **options):
        return shapehd_cli(
            "reconstruct", *words, "-w", project / "workspace", cwd=tmp_path, **options
        )

    Image.fromarray(data.view("jig/0.OBJ", 0).rgb).save(tmp_path / "chair.jpg")
    (mesh := tmp_path / "chair.glb").write_text("mine")
    (tmp_path / "photos").mkdir()
    (photo := tmp_path / "photos/chair.png").write_text("mine")
    assert "chair.glb would be replaced" in cli("chair.jpg", status=1).stderr
    cli("chair.jpg", "--out", "photos", "--format", "png", status=1)
    assert mesh.read_text() == photo.read_text() == "mine"

    cli("chair.jpg", "--overwrite")
    cli("chair.jpg")
    mesh.write_bytes(edited := mesh.read_bytes() + b"edited")
    cli("chair.jpg", status=1)
    assert mesh.read_bytes() == edited
    cli("chair.jpg", "--out", "chair.glb")
    assert mesh.read_bytes() != edited


def test_a_study_does_not_replace_a_page_that_it_was_not_told_to(project, tmp_path):
    (page := tmp_path / "study.html").write_text("mine")
    run = shapehd_cli("study", "a", "b", "-w", project / "workspace", cwd=tmp_path, status=1)
    assert "would be replaced" in run.stderr and page.read_text() == "mine"


@pytest.mark.parametrize("text", ['{"shapes": []}', '{"format_version": 1, "id": 1}', "[]", "{"])
def test_export_leaves_anothers_index_alone(data, tmp_path, text):
    (tmp_path / "shapes.json").write_text(text)
    with pytest.raises(ShapeHDError, match="holds other files"):
        export(data, tmp_path)
    assert (tmp_path / "shapes.json").read_text() == text


def test_an_export_is_of_one_dataset_and_spares_what_was_added_to_it(project, tmp_path):
    def listed():
        return [
            row["shape_id"] for row in json.loads((tmp_path / "shapes.json").read_text())["shapes"]
        ]

    data = shapehd.open_dataset(project / "workspace")
    export(data, tmp_path, ["hook/1.OBJ"])
    export(data, tmp_path, ["jig/0.OBJ"], "grids")
    assert listed() == ["hook/1.OBJ", "jig/0.OBJ"]
    (tmp_path / "hook/1.OBJ/notes.txt").touch()
    shutil.copytree(tmp_path / "jig/0.OBJ", tmp_path / "hook/3.OBJ")
    with pytest.raises(ShapeHDError, match="not of the earlier export"):
        export(data, tmp_path, ["hook"])

    data.id = "0" * 16
    export(data, tmp_path, ["jig/2.OBJ"], "grids")
    assert listed() == ["jig/2.OBJ"] and not (tmp_path / "jig/0.OBJ").exists()
    own = {"shapes.json", "jig/2.OBJ/grid.binvox"}
    assert files_in(tmp_path) == own | {"hook/1.OBJ/notes.txt", "hook/3.OBJ/grid.binvox"}


def test_the_samples_never_replace_the_users_own(tmp_path):
    (tmp_path / "chair").mkdir()
    (tmp_path / "chair/0001.ply").write_text("mine")
    with pytest.raises(ShapeHDError, match=r"0001\.ply would be replaced"):
        write_samples(tmp_path, 2)
    assert files_in(tmp_path) == {"chair/0001.ply"}


@pytest.mark.parametrize(
    "name", ["dataset/dataset.json", "reports/check-2.png", "dataset/states/x"]
)
def test_a_folder_with_files_of_a_workspaces_names_does_not_become_one(tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True)
    (tmp_path / name).write_text("{}")
    with (
        pytest.raises(ShapeHDError, match=f"its own {name}"),
        Workspace(tmp_path).locked("dataset"),
    ):
        pass
    assert files_in(tmp_path) == {name}


@pytest.mark.parametrize("is_writable", [True, False])
def test_the_user_cache_saves_work_and_is_not_needed(tmp_path, monkeypatch, is_writable):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ("cache" if is_writable else "file")))
    calls = []

    def migrate(path):
        calls.append(connection := sqlite3.connect(path))  # While it is open, its log is not empty.
        connection.executescript("pragma journal_mode = wal; create table runs (id)")

    for name in "ab":
        create_database(tmp_path / name, "library-1", migrate)
        assert sqlite3.connect(tmp_path / name).execute("select * from runs").fetchall() == []
        assert list(cached_array("three", lambda: calls.append(1) or np.arange(3))) == [0, 1, 2]
    assert len(calls) == (2 if is_writable else 4)
