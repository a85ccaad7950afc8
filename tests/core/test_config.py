import pytest
import torch

from shapehd.config import PRESETS, make_config
from shapehd.errors import ShapeHDError
from shapehd.workspace import Workspace, read_settings


def test_the_default_preset_follows_the_meshes_and_settings_are_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    workspace = Workspace("w")
    assert workspace.keep({"seed": "7"}).preset == "demo"
    config = workspace.keep({"meshes": "mine", "shape": {"steps": "5"}})
    assert config.preset == ("paper" if torch.cuda.is_available() else "cpu")
    assert (config.render.views, config.seed, config.shape.steps) == (20, 7, 5)

    monkeypatch.chdir("/")
    assert workspace.config() == config and config.meshes == tmp_path / "mine"
    changed = workspace.config({"preset": "demo"})
    assert (changed.network.image_size, changed.shape.steps) == (64, 5)


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_is_valid(preset):
    assert make_config({"preset": preset}).preset == preset


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"render": {"veiws": 3}}, "no setting named render.veiws"),
        ({"render": {"views": 0}}, "render.views = 0"),
        ({"render": 3}, "render = 3"),
        ({"shape": {"learning_rate": "nan"}}, "shape.learning_rate"),
        ({"source": {"up": "z"}}, "same axis"),
        ({"preset": "huge"}, "'demo', 'cpu' or 'paper'"),
        ({"network": {"decoder_widths": [8, 8]}}, "equally long"),
    ],
)
def test_a_bad_setting_is_named_and_not_kept(tmp_path, settings, message):
    with pytest.raises(ShapeHDError, match=message):
        Workspace(tmp_path).keep(settings)
    assert not list(tmp_path.glob("*.toml"))


def test_a_settings_file_from_notepad_is_read(tmp_path):
    (tmp_path / "a.toml").write_bytes("[render]\r\n\r\nviews = 3\r\n".encode("utf-8-sig"))
    assert read_settings(tmp_path / "a.toml") == {"render": {"views": 3}}
