"""Scoring photos and depth maps from a pairs file, and the scores of the saved shape."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import shapehd_cli
from PIL import Image

from shapehd.errors import ShapeHDError
from shapehd.evaluation.benchmarks.pairs import pairs
from shapehd.evaluation.metrics.bootstrap import estimate
from shapehd.evaluation.metrics.protocol import PreparedGrid
from shapehd.voxelize.components import is_one_piece

TABLE = """image,depth,shape,category,kind,mask,box
files/0.png,,files/jig.npz,jig,room,,"20,20,240,240"
files/1.png,,files/jig.npz,jig,studio,files/mask1.png,
files/2.png,files/2.npy,files/hook.npz,hook,room,,
"""


@pytest.fixture
def table(data, tmp_path):
    (folder := tmp_path / "files").mkdir()
    for number, shape_id in enumerate(["jig/0.OBJ", "jig/0.OBJ", "hook/1.OBJ"]):
        view = data.view(shape_id, number)
        Image.fromarray(view.rgb).save(folder / f"{number}.png")
        Image.fromarray(view.silhouette).save(folder / f"mask{number}.png")
        np.save(folder / f"{number}.npy", view.ray_depth)
        np.savez(folder / f"{shape_id.split('/')[0]}.npz", occupancy=data.occupancy(shape_id))
    (path := tmp_path / "pairs.csv").write_text(TABLE)
    return path


def test_a_pairs_file_is_scored_by_shape_and_by_group(table, workspace, servers, model, data):
    run = shapehd_cli(
        "evaluate", "--pairs", table, "--model=workspace", cwd=table.parent, env=servers
    )
    report = next(workspace.glob("reports/*-pairs"))
    scores = pd.read_parquet(report / "scores.parquet").query("method == 'shapehd'")
    jig1, jig2, hook = (own := scores[scores.input == "image"]).sort_values("view").saved_iou
    summary = json.loads((report / "summary.json").read_text())
    image, depth = (next(row for row in summary if row["input"] == kind) for kind in model.inputs)
    assert image["saved_iou"] == pytest.approx(((jig1 + jig2) / 2 + hook) / 2)
    assert image["groups"]["kind: room"]["saved_iou"] == pytest.approx((jig1 + hook) / 2)
    assert (image["views"], depth["views"]) == (3, 1)
    assert "kind: studio" in run.stdout and "By group" in (report / "report.html").read_text()

    shape = model.reconstruct(table.parent / "files/0.png", box=(20, 20, 240, 240))
    saved, truth = shape.occupancy > shape.surface_level, data.occupancy("jig/0.OBJ")
    by_hand = PreparedGrid(saved, ["iou"]).against(PreparedGrid(truth, ["iou"]))["iou"][0]
    assert jig1 == pytest.approx(by_hand, abs=0.02)
    assert own.sort_values("view").confidence.iloc[0] == pytest.approx(shape.confidence, abs=0.01)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").replace(",", ";").encode("utf-8-sig"),
        lambda text: text.replace(",", "\t").encode("utf-16"),
        lambda text: text.replace("/", "\\").replace(",", ", ").encode(),
        lambda text: text.replace("image,depth,shape", "Image,Depth, SHAPE ").encode(),
        lambda text: text.replace("room", "Room").replace(",jig,", ",Jig,").encode(),
        lambda text: f"My photos,,,\n,,,\n{text}\n,,,\n".encode(),
    ],
)
def test_a_pairs_file_reads_the_same_however_it_is_saved(table, save):
    clean = pairs(table, [], "box").examples.drop(columns="view")
    table.write_bytes(save(TABLE))
    assert pairs(table, [], "box").examples.drop(columns="view").equals(clean)


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("shape,", "model,", "no header with the columns `image` or `depth` and `shape`"),
        ("files/1.png", "files/9.png", "line 3: there is no file"),
        ('"20,20,240,240"', "20,20,240,240", "line 2 has more cells than the header: put quotes"),
        ('"20,20,240,240"', "20 20", "line 2: a box is"),
        (",hook,", ",,", "line 4: a row needs"),
        ("kind", "split", "'room' is not train, val or test"),
    ],
)
def test_a_faulty_pairs_file_is_refused_with_its_line(table, old, new, fault):
    table.write_text(TABLE.replace(old, new))
    with pytest.raises(ShapeHDError, match=fault):
        pairs(table, [], "box")


def test_training_rows_are_never_scored(table):
    table.write_text(
        TABLE.replace("kind", "split").replace("room", "Train").replace("studio", "test")
    )
    assert pairs(table, [], "box").examples["view"].tolist() == ["files/1.png (line 3)"]


def test_a_shape_with_many_photos_counts_once():
    samples = pd.DataFrame({"shape_id": list("aaab"), "iou": [0.1, 0.2, 0.3, 0.8]})
    assert estimate(samples, ["iou"])["iou"] == pytest.approx(0.35)
    by_shape = estimate(samples, ["iou"], per_shape=True)
    assert by_shape["iou"] == pytest.approx(0.5) and by_shape["views"] == 4
    assert by_shape["intervals"]["iou"] == pytest.approx([0.2, 0.8])


@pytest.mark.parametrize(("crumb", "is_whole"), [(0, True), (10, True), (11, False)])
def test_one_piece_allows_crumbs_of_a_hundredth(crumb, is_whole):
    solid = np.zeros((32,) * 3, bool)
    solid[:10, :10, :10], solid[10, 10, :crumb] = True, True  # They touch along an edge only.
    assert is_one_piece(solid) == is_whole
