import pytest

from shapehd.config import PRESETS, make_config
from shapehd.errors import ShapeHDError
from shapehd.settings.nested import read_settings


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
        ({"preset": "huge"}, "'demo', 'cpu', 'gpu' or 'paper'"),
        ({"network": {"decoder_widths": [8, 8]}}, "equally long"),
        ({"source": {"up": "w"}}, "source.up = 'w'"),
        ({"device": "gpu"}, "device = 'gpu'"),
        ({"network": {"lift": True, "direct": True}}, "lift = true goes with none"),
        ({"network": {"lift": True, "frame": "viewer"}}, "lift = true goes with none"),
        ({"network": {"lift": True, "shape_net": "mine:Net"}}, "lift = true goes with none"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(ShapeHDError, match=message):
        make_config(settings)


def test_a_settings_file_from_notepad_is_read(tmp_path):
    (tmp_path / "a.toml").write_bytes("[render]\r\n\r\nviews = 3\r\n".encode("utf-8-sig"))
    assert read_settings(tmp_path / "a.toml") == {"render": {"views": 3}}


@pytest.mark.parametrize("network", [{"direct": True}, {"frame": "viewer"}, {"shape_net": "a:B"}])
def test_a_presets_lifting_gives_way_to_a_network_that_cannot_lift(network):
    assert make_config({"preset": "cpu"}).network.lift
    assert not make_config({"preset": "cpu", "network": network}).network.lift
    assert not make_config({"preset": "cpu"}).changed({"network": network}).network.lift
