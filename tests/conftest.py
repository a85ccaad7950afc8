import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import pytest
from filelock import FileLock
from helpers import TINY, free_port, shapehd_cli, write_lopsided

import shapehd
from shapehd.flows.orchestration.local_server import flush_client
from shapehd.flows.orchestration.telemetry import disable_telemetry
from shapehd.render.variant import FAST, best_variant
from shapehd.render.views import use_variant
from shapehd.workspace import Workspace

disable_telemetry()
for name in ("PREFECT_API_URL", "MLFLOW_TRACKING_URI"):
    os.environ.pop(name, None)  # The tests must never write to anyone's real servers.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"  # Threads that share a core wait for each other.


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
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "projet d'été"
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / "stderr.txt").exists():
            _run_project(folder)
    return folder


def _run_project(folder):
    for index in range(6):
        write_lopsided(folder / "meshes" / ("jig", "hook")[index % 2] / f"{index}.OBJ", index)
    (folder / "meshes/jig/broken.ply").write_text("ply\nnonsense")
    (folder / "workspace").mkdir()
    (folder / "workspace/settings.toml").write_text(TINY)
    run = shapehd_cli("run", "meshes", "--up=z", "--front=-y", cwd=folder)
    (folder / "stdout.txt").write_text(run.stdout)
    (folder / "stderr.txt").write_text(run.stderr)


@pytest.fixture(scope="session")
def data(project):
    return shapehd.open_dataset(project / "workspace")


@pytest.fixture(scope="session")
def model(project):
    return shapehd.load_model(project / "workspace")


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    """Return the environment of a user who has a Prefect server and an MLflow store already."""
    folder = tmp_path_factory.mktemp("servers")
    script = (
        "import os, sys, shapehd.flows.orchestration.local_server as s, shapehd.workspace as w\n"
        "with s.prefect_server(w.Workspace('.'), port=0) as wait:\n"
        "    wait(); print(os.environ['PREFECT_API_URL'], flush=True); sys.stdin.read()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as host:
        yield {
            "PREFECT_API_URL": host.stdout.readline().decode().strip(),
            "PREFECT_HOME": str(folder / "client"),
            "MLFLOW_TRACKING_URI": f"sqlite:///{folder}/team.db",
        }


@pytest.fixture
def flows(servers, monkeypatch):
    """Point the flows that run in this process at `servers`."""
    monkeypatch.setenv("PREFECT_HOME", servers["PREFECT_HOME"])
    monkeypatch.setenv("MLFLOW_TRACKING_URI", servers["MLFLOW_TRACKING_URI"])
    from prefect.settings import PREFECT_API_URL, temporary_settings

    with temporary_settings({PREFECT_API_URL: servers["PREFECT_API_URL"]}):
        yield
        flush_client()


@pytest.fixture
def workspace(project, tmp_path):
    """A copy of the project's workspace, to change at will."""
    skip = shutil.ignore_patterns(".*")
    with Workspace(project / "workspace").locked("models", wait=True):
        return shutil.copytree(project / "workspace", tmp_path / "workspace", ignore=skip)


@pytest.fixture
def postgres():
    """Return the address of an empty database."""
    if not (
        found := shutil.which("initdb")
        or max(Path("/usr/lib").glob("postgresql/*/bin/initdb"), default=None)
    ):
        pytest.skip("needs PostgreSQL")
    programs, port = Path(found).resolve().parent, free_port()
    with tempfile.TemporaryDirectory() as folder:
        user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
        if user:
            shutil.chown(folder, user)
        run = partial(subprocess.run, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        run([programs / "initdb", "-D", "data", "-U", "mlflow", "-A", "trust", "-E", "UTF8", "-N"])
        run([programs / "pg_ctl", "-D", "data", "-o", f"-h 127.0.0.1 -p {port} -k ''", "start"])
        try:
            run(
                [
                    programs / "createdb",
                    "-h",
                    "127.0.0.1",
                    "-p",
                    str(port),
                    "-U",
                    "mlflow",
                    "mlflow",
                ]
            )
            yield f"postgresql+psycopg2://mlflow@127.0.0.1:{port}/mlflow"
        finally:
            run([programs / "pg_ctl", "-D", "data", "-m", "immediate", "stop"])


@pytest.fixture
def page():
    """A page in Chromium, which must end with no error and no request to any network."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page, faults = browser.new_page(viewport={"width": 1200, "height": 900}), []
        page.on("pageerror", faults.append)
        page.on("console", lambda said: said.type == "error" and faults.append(said.text))
        page.on("request", lambda asked: asked.url.startswith("http") and faults.append(asked.url))
        yield page
        assert faults == []
