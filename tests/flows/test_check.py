import shutil

import mlflow
import numpy as np
import pytest
from helpers import shapehd_cli

import shapehd
from shapehd.evaluation.dataset_qa.check import find_fault
from shapehd.store.shards import CAMERA_COLUMNS


def angles_of(data, shape_id):
    return data.views.loc[data.views.shape_id == shape_id, CAMERA_COLUMNS].to_numpy()


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (lambda grid: grid[::-1], "lands in its grid"),
        (lambda grid: np.roll(grid, 3, axis=1), "lands in its grid"),
        (np.ones_like, "shows in its views"),
        (np.zeros_like, "empty"),
    ],
)
def test_a_grid_that_disagrees_with_the_views_is_found(data, monkeypatch, spoil, fault):
    angles, grid = angles_of(data, "jig/0.OBJ"), data.occupancy("jig/0.OBJ")
    assert find_fault(data, "jig/0.OBJ", angles, True) is None
    for change in np.eye(4):
        assert "camera of view 0" in find_fault(data, "jig/0.OBJ", angles + change, True)
    monkeypatch.setattr(data, "occupancy", lambda _: spoil(grid))
    assert fault in find_fault(data, "jig/0.OBJ", angles, True)


def test_check_names_the_shape_with_a_flipped_bit_and_logs_its_sheet(data, servers, tmp_path):
    shutil.copytree(data.folder, tmp_path / "workspace/dataset")
    shard = tmp_path / "workspace/dataset" / data.places.view_shard["hook/3.OBJ"]
    content = bytearray(shard.read_bytes())
    content[content.index(data.view("hook/3.OBJ", 2).world_to_camera.tobytes())] ^= 1
    shard.write_bytes(content)

    named, total, pictures = shapehd_cli(
        "check", cwd=tmp_path, env=servers, status=1
    ).stdout.splitlines()
    assert named.startswith("hook/3.OBJ: ") and total == "6 shapes checked, 1 bad"
    assert (tmp_path / pictures.split()[1]).is_file()
    with pytest.raises(shapehd.ShapeHDError, match="damaged"):
        shapehd.open_dataset(tmp_path / "workspace").view("hook/3.OBJ", 2)

    client = mlflow.MlflowClient(servers["MLFLOW_TRACKING_URI"])
    experiment = client.get_experiment_by_name("shapehd").experiment_id
    (run,) = client.search_runs([experiment], "run_name = 'check'")
    assert "check.png" in [file.path for file in client.list_artifacts(run.info.run_id)]
