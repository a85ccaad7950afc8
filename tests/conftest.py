import os
from pathlib import Path

import pytest
from helpers import TINY, shapehd_cli, write_lopsided

import shapehd.flows
from shapehd.render.variant import FAST, best_variant
from shapehd.render.views import use_variant

for name in ("PREFECT_API_URL", "MLFLOW_TRACKING_URI"):
    os.environ.pop(name, None)  # The tests must never write to anyone's real servers.


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("SHAPEHD_TEST_DATA", Path(__file__).parents[2] / "shared/data"))
    if not folder.is_dir():
        pytest.skip("needs the folder of real data, named in SHAPEHD_TEST_DATA")
    return folder


@pytest.fixture
def fast_variant():
    if best_variant() != FAST:
        pytest.skip("needs LLVM 19 or later")
    use_variant(FAST, threads=2)


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """A folder in which `shapehd run` has been through a tiny model of six lopsided shapes."""
    folder = tmp_path_factory.mktemp("projet d'été")
    for index in range(6):
        write_lopsided(folder / "meshes" / ("jig", "hook")[index % 2] / f"{index}.OBJ", index)
    (folder / "meshes/jig/broken.ply").write_text("ply\nnonsense")
    (folder / "tiny.toml").write_text(TINY)
    run = shapehd_cli("run", "meshes", "--config", "tiny.toml", "--up=z", "--front=-y", cwd=folder)
    (folder / "stdout.txt").write_text(run.stdout)
    (folder / "stderr.txt").write_text(run.stderr)
    return folder


@pytest.fixture(scope="session")
def data(project):
    return shapehd.open_dataset(project / "workspace")


@pytest.fixture(scope="session")
def model(project):
    return shapehd.load_model(project / "workspace")
