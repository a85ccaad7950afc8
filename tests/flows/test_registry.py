"""The registry, and its models as MLflow itself loads and serves them."""

import base64
import io
import json
import os
import shutil
import sys
from functools import partial
from importlib.metadata import packages_distributions
from pathlib import Path

import httpx
import numpy as np
import pytest
import torch
import trimesh
from helpers import answers, free_port, imports, shapehd_cli, wait_until
from PIL import Image

import shapehd
from shapehd.errors import ShapeHDError
from shapehd.flows.orchestration.subprocesses import child
from shapehd.flows.registry import promotion, versions
from shapehd.flows.registry.packaging import REQUIREMENTS, register
from shapehd.flows.tracking.client import connected
from shapehd.flows.tracking.runs import tracked_run
from shapehd.models.storage.catalogue import weights_folder
from shapehd.models.storage.provenance import Provenance
from shapehd.workspace import Workspace

CHAMPION = "models:/shapehd@champion"
STRANGERS = Provenance(trained=[[0.1] * 10], validated=[[0.2] * 10])


@pytest.fixture
def variant(project, tmp_path):
    """Return a function that saves the project's model with changes, and returns its folder."""

    def save(name, spoiled=False, provenance=None, **origin):
        folder = shutil.copytree(weights_folder(project / "workspace"), tmp_path / name)
        model = shapehd.load_model(folder)
        model.origin |= {"id": name, **origin}
        if spoiled:
            with torch.no_grad():
                model.shape_net.decoder.kernel.zero_()
        model.save(folder)
        if provenance:
            provenance.write(folder)
        return folder

    return save


@pytest.fixture
def beats(tmp_path):
    return partial(promotion.beats, cache_folder=tmp_path / "cache", views=3)


def test_only_a_better_model_on_the_champions_own_shapes_wins(beats, variant, data):
    good, bad = variant("good"), variant("bad", spoiled=True)
    assert beats(good, bad, data)[0]
    assert not beats(bad, good, data)[0] and not beats(good, good, data)[0]
    # However badly a champion does on shapes of another kind, that says nothing against it.
    stranger = variant("stranger", spoiled=True, provenance=STRANGERS)
    wins, reason = beats(variant("demo", trained_on="samples"), stranger, data)
    assert not wins and "lacks most of the shapes" in reason
    # The demo's model holds no such ground, but has to be beaten all the same.
    for spoiled in (True, False):
        demo = variant(f"demo{spoiled}", spoiled, STRANGERS, trained_on="samples")
        assert beats(good, demo, data)[0] == spoiled


def test_the_contest_is_on_all_validation_shapes_that_neither_was_trained_on(
    beats, variant, project
):
    data = shapehd.open_dataset(project / "workspace")
    data.shapes["split"] = ["train", "val", "val"] * 2  # Three hooks, and then three jigs.

    def signatures(*numbers):
        return data.signatures(list(data.shapes.shape_id[list(numbers)])).tolist()

    both = variant("both", provenance=Provenance(trained=signatures(0, 3)))
    for trained, shapes in {(0,): 4, (0, 1, 4): 2}.items():
        hooks = Provenance(trained=signatures(*trained), validated=signatures(2))
        wins, reason = beats(both, variant(f"hooks{shapes}", True, hooks), data)
        assert wins and reason.endswith(f"on {shapes} validation shapes")


def test_promoting_and_rolling_back_outlast_another_evaluation(variant, data, workspace):
    place = Workspace(workspace)

    def enter(folder):
        with tracked_run(place, "contest", {}) as run, connected(place) as client:
            version = register(
                client, run, folder, shapehd.load_model(folder), {"a_score": "0.5000"}
            )
            promotion.challenge(client, version, folder, data, place, torch.device("cpu"), 3)
            return version, versions.champion_of(client)

    def cli(*words):
        return shapehd_cli(*words, "-w", workspace, cwd=workspace.parent).stdout

    assert enter(variant("bad", spoiled=True)) == ("2", "1")
    assert cli("promote", "2") == "Version 2 is the champion.\n"
    assert enter(good := variant("good")) == ("3", "3")
    assert cli("promote", "--back") == "Version 2 is the champion.\n"
    assert enter(good) == ("3", "2")
    assert ["*" in line for line in cli("models").splitlines()] == [False, False, True, False]
    first, second, _ = json.loads(cli("models", "--json"))
    assert second["champion"] and second["a_score"] == "0.5000" and "did not" in second["verdict"]
    assert first["dataset"] == data.id and float(first["test_iou_depth"]) > 0 and first["code"]
    with connected(place) as client:
        assert versions.roll_back(client) == "1"
        with pytest.raises(ShapeHDError, match="no earlier champion"):
            versions.roll_back(client)
        with pytest.raises(ShapeHDError, match="no version 9, only 1, 2, 3"):
            versions.promote(client, "9")


def test_a_moved_workspace_opens_and_mlflow_loads_its_champion_without_shapehd(
    workspace, data, model, tmp_path
):
    shapehd.load_model(CHAMPION, workspace=workspace)
    moved = workspace.rename(tmp_path / "où 100%")
    assert shapehd.load_model(CHAMPION, workspace=moved).origin == model.origin
    assert not list(moved.rglob("*.p[kt]*"))

    (elsewhere := tmp_path / "elsewhere").mkdir()
    Image.fromarray(photo := data.view("jig/0.OBJ", 0).rgb).save(elsewhere / "in.png")
    script = """
import json, pathlib, sys
sys.meta_path = [finder for finder in sys.meta_path if "editable" not in repr(finder).lower()]
import mlflow, pandas
served = mlflow.pyfunc.load_model("models:/shapehd@champion")
assert served.predict(served.input_example)["shape"][0].startswith(b"glTF")
rows = pandas.DataFrame({"image": [pathlib.Path("in.png").read_bytes()]})
pathlib.Path("out.npz").write_bytes(served.predict(rows, {"format": "npz"})["shape"][0])
print(json.dumps([m.__file__ for name, m in sys.modules.items() if name.startswith("shapehd")]))
"""
    env = {"MLFLOW_TRACKING_URI": f"sqlite:///{moved}/mlflow.db"}
    files = json.loads(
        shapehd_cli("-c", script, cwd=elsewhere, env=env, program=sys.executable).stdout
    )
    assert all(file.startswith(str(moved / "mlartifacts")) for file in files)
    np.testing.assert_allclose(
        shapehd.load_grid(elsewhere / "out.npz"), model.reconstruct(photo).occupancy
    )

    needed = {name.replace("_", "-") for file in files for name in third_party_imports(file)}
    assert needed - {"huggingface-hub"} <= set(REQUIREMENTS)  # That one only fetches, to train.


def third_party_imports(file):
    owners = packages_distributions()
    tops = {top for top, *_ in imports(Path(file))} - {"shapehd"} - sys.stdlib_module_names
    return {owners.get(top, [top])[0].lower() for top in tops}


def test_mlflow_serves_meshes_and_grids_and_outlives_bad_requests(project, data, model, tmp_path):
    view, port = data.view("jig/0.OBJ", 0), free_port()
    Image.fromarray(view.rgb).save(photo := io.BytesIO(), "PNG")
    np.save(depth := io.BytesIO(), view.ray_depth)
    photo, depth = photo.getvalue(), depth.getvalue()

    Image.new("1", (9000, 9000)).save(vast := io.BytesIO(), "PNG")
    vast = vast.getvalue()

    def post(params=None, rows=None, **files):
        rows = [{k: base64.b64encode(v).decode() for k, v in r.items()} for r in rows or [files]]
        request = {"dataframe_records": rows, "params": params or {}}
        return httpx.post(f"http://127.0.0.1:{port}/invocations", json=request, timeout=60)

    def shape(response):
        assert response.status_code == 200, response.text
        return io.BytesIO(base64.b64decode(response.json()["predictions"][0]["shape"]))

    env = os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{project}/workspace/mlflow.db"}
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    words = ["models", "serve", "-m", CHAMPION, "--env-manager", "local", "--port", port]
    with child("mlflow", *words, env=env, cwd=tmp_path):
        wait_until(lambda: answers(f"http://127.0.0.1:{port}/ping"))
        for response, cause in [
            (post(image=b"nonsense"), "cannot read the image"),
            (post(image=photo, depth=depth), "either an `image` or a `depth`"),
            (post(depth=photo), "one number a pixel"),
            (post({"format": "exe"}, image=photo), "format is one of"),
            (post({"box": [1.0, 2.0]}, image=photo), "a box is four numbers"),
            (post(image=vast), "past the limit of 67,108,864 pixels"),
            (post(depth=vast), "past the limit of 67,108,864 pixels"),
            (post(image=photo, mask=vast), "the mask is past the limit"),
            (post(rows=[{"image": b"x"}] * 257), "past the limit of 256"),
        ]:
            assert response.status_code == 400 and cause in response.json()["message"]
        assert trimesh.load_mesh(shape(post(image=photo)), "glb").volume > 0
        good, bad = post(rows=[{"image": photo}, {"image": b"nonsense"}]).json()["predictions"]
        assert good["shape"] and not good["error"] and good["model"] == model.origin["id"]
        assert bad["shape"] is None and bad["error"].startswith("row 1: cannot read the image")
        grid = np.load(shape(post({"format": "npz", "depth_kind": "ray"}, depth=depth)))
    np.testing.assert_allclose(
        grid["occupancy"], model.complete(view.ray_depth, kind="ray").occupancy
    )
