"""The DINOv2 backbone, with its real weights, and a tiny model that is trained on it."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import config_of, shapehd_cli
from PIL import Image

import shapehd
from shapehd.config import make_config
from shapehd.errors import ShapeHDError
from shapehd.images.color import to_srgb
from shapehd.models.recognition import examples
from shapehd.models.recognition.detector import Detector, box_iou
from shapehd.models.recognition.dinov2 import load_dinov2
from shapehd.models.recognition.feature_cache import FeatureCache
from shapehd.models.recognition.framing import PixelBox
from shapehd.models.shape import Shape
from shapehd.models.training.batches import Batches
from shapehd.models.training.losses import soft_iou_loss
from shapehd.models.training.optimizers import Learner
from shapehd.models.training.trainer import Trainer
from shapehd.samples import backgrounds
from shapehd.workspace import Workspace

CPU, WEIGHTS = torch.device("cpu"), make_config({}).dinov2
SETTINGS = {
    "network": {"backbone": "dinov2"},
    "recognition": {"steps": 100, "batch": 8},
    "sketch": {"steps": 20},
    "shape": {"steps": 20},
    "finetune": {"steps": 0},
}


@pytest.fixture(scope="module")
def backbone():
    try:
        return load_dinov2(WEIGHTS)
    except ShapeHDError:
        pytest.skip("needs DINOv2's weights from Hugging Face")


@pytest.fixture(scope="module")
def trainer(backbone, project, data, tmp_path_factory):
    config = config_of(project / "workspace", SETTINGS)
    trainer = Trainer(Workspace(tmp_path_factory.mktemp("recognition")), config, data)
    for stage in config.stages:
        trainer.train(stage)
    return trainer


def iou(a, b):
    return box_iou(torch.tensor(a), torch.tensor(b)).item()


def test_the_backbone_gives_the_features_of_hugging_faces_implementation(backbone):
    image = (torch.arange(3 * 168 * 168) / 500).sin().view(1, 3, 168, 168)
    # From `transformers.Dinov2Model` 5.27, in float32.
    expected = [4.676, 6.325, 4.111, 7.223, 6.071, 5.360, 5.837, 5.947, 5.723]
    exact = load_dinov2(WEIGHTS).float()(image)[0, ::5, ::5, 7].flatten()
    assert exact.tolist() == pytest.approx(expected, abs=0.03)
    fast = backbone.for_inference(CPU)(image)[0, ::5, ::5, 7].flatten()
    assert fast.tolist() == pytest.approx(expected, abs=0.4)


def test_a_box_hides_all_else_and_keeps_its_proportions():
    rgb = np.zeros((100, 200, 3), np.uint8)
    rgb[10:90, 40:80] = 255
    image = PixelBox(40, 10, 80, 90).image(rgb, 40, margin=1)
    assert image[:, :, 11:29].min() == 1
    assert image[:, :, :9].abs().max() < 0.01 and image[:, :, 31:].abs().max() < 0.01


def test_votes_are_clustered_into_objects_from_the_largest(monkeypatch):
    logits, boxes = torch.full((12, 12), -9.0), torch.zeros(12, 12, 4)
    large, small = [0, -0.4, 0.4, 0.4], [-0.5, 0, -0.2, 0.3]
    logits[1:11, 6:11], boxes[1:11, 6:11] = 3, torch.tensor(large)
    logits[6:9, :3], boxes[6:9, :3] = 9, torch.tensor(small)
    boxes[2, 6:11] = torch.tensor([0.1, -0.3, 0.3, -0.1])  # Votes for a part of the large one.
    monkeypatch.setattr(Detector, "forward", lambda *_: (logits.view(1, -1), boxes.view(1, -1, 4)))
    features, detector = torch.ones(12, 12, 384), Detector()
    detector.fit_prototypes(features[0])
    found = detector.detect(features)
    assert np.array([one.box for one in found]) == pytest.approx(np.array([large, small]), abs=0.01)
    features[:, 6:, ::2] = -1  # The large one is now like nothing that was trained on.
    (only,) = detector.detect(features)
    assert only.box.tolist() == pytest.approx(small, abs=0.01) and only.score > 0.999


def test_a_scenes_targets_have_the_box_of_the_patches_that_are_covered(data):
    views, objects = [data.view("jig/0.OBJ", number) for number in range(6)], []
    for seed in range(12):
        targets = examples.scene(views, np.random.default_rng(seed)).targets.reshape(12, 12, 5)
        rows, columns = np.nonzero(targets[..., 0] > 0)
        centres, boxes = (np.c_[columns, rows] + 0.5) / 12 - 0.5, targets[rows, columns, 1:]
        assert (centres > boxes[:, :2] - 1 / 24).all() and (centres < boxes[:, 2:] + 1 / 24).all()
        objects.append(len(np.unique(boxes, axis=0)))
    assert {0, 1} <= set(objects)


def test_the_soft_iou_loss_of_hard_predictions_is_one_minus_their_iou():
    truth, logits = torch.zeros(1, 20, 20, 20), torch.full((1, 20, 20, 20), -30.0)
    truth[:, :10], logits[:, 5:15] = 1, 30
    assert soft_iou_loss(logits, truth).item() == pytest.approx(2 / 3, abs=1e-3)


def test_cached_features_are_those_of_the_batchs_own_images(trainer, backbone, data):
    """A mirrored or shifted image with unmirrored features would teach nothing."""
    config = trainer.config.changed({"sketch": {"augment": 0, "clutter": 0}})
    config = config.changed({"network": {"image_size": 256}})
    batches = Batches(data, config, "sketch", CPU, features=trainer.features)
    batch, network = batches.unpack(batches[0]), backbone.for_inference(CPU)
    inner = torch.nn.functional.interpolate(batch.image[..., 17:-17, 17:-17], 168, mode="area")
    same, mirrored = (
        (network(x) - batch.features).abs().mean((1, 2, 3)) for x in (inner, inner.flip(3))
    )
    assert (same < mirrored).all()


def test_only_missing_or_damaged_features_are_computed_again(trainer, data):
    cache = FeatureCache(data, WEIGHTS, trainer.workspace.cache, trainer.config.cached_views)
    assert cache.missing() == []
    before = (path := next(trainer.workspace.cache.glob("features-*/*"))).read_bytes()
    path.write_bytes(before[:-1])
    assert len(cache.missing()) == 1
    cache.fill(CPU)
    assert path.read_bytes() == before


def test_a_saved_model_needs_no_download_and_predicts_the_same(trainer, data, monkeypatch):
    view, fresh = (
        data.view("jig/0.OBJ", 0),
        trainer._uncalibrated(*map(trainer.network, ("sketch", "shape"))),
    )
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)
    loaded = shapehd.load_model(trainer.model_folder, device="cpu")
    for source in ("image", "depth"):
        ours, theirs = (model.predict(view, source).occupancy for model in (loaded, fresh))
        assert ours == pytest.approx(theirs, abs=0.05)
    assert loaded.reconstruct(view.rgb, refine=True).occupancy.shape == (128,) * 3


def with_trained_detector(model, data):
    """The tiny dataset's dozen scenes are too few to learn boxes from."""
    views = [data.view(shape_id, n) for shape_id in data.shape_ids("train") for n in range(6)]
    random, network = np.random.default_rng(0), deepcopy(model.recogniser.network)
    scenes = [examples.scene(random.choice(views, 6), random) for _ in range(240)]
    features = model.recogniser._backbone(torch.stack([scene.image for scene in scenes]))
    targets = torch.from_numpy(np.array([scene.targets for scene in scenes]))
    torch.manual_seed(0)
    learner = Learner(network.detector.train(), make_config({}).recognition)
    for batch in random.integers(len(scenes), size=(400, 4)):
        learner.update(sum(network.detector.losses(features[batch], targets[batch]).values()))
    return replace(model, recogniser=replace(model.recogniser, network=network))


@pytest.mark.slow
def test_each_object_is_found_and_saved_on_request(trainer, data, tmp_path):
    (model := with_trained_detector(trainer.model("shape"), data)).save(tmp_path / "model")
    photo, boxes = Image.new("RGB", (420, 240), "white"), []
    for shape_id, (left, top, side) in zip(
        data.shape_ids("train"), [(200, 20, 200), (20, 60, 140)], strict=False
    ):
        view = data.view(shape_id, 0)
        cutout = Image.fromarray(np.dstack([view.rgb, 255 * view.silhouette.astype(np.uint8)]))
        cutout = cutout.crop(PixelBox.around(view.silhouette))
        cutout = cutout.resize([side * length // max(cutout.size) for length in cutout.size])
        photo.paste(cutout, (left, top), cutout)
        boxes.append((left, top, left + cutout.width, top + cutout.height))
    found = model.find_objects(photo)
    assert len(found) == 2 and all(max(iou(box, one) for one in found) > 0.5 for box in boxes)
    photo.save(tmp_path / "two.png")
    words = ("reconstruct", "two.png", "--all", "--format=npz", "--model=model")
    assert shapehd_cli(*words, cwd=tmp_path).stdout.split() == ["two-1.npz", "two-2.npz"]
    assert "--all needs" in shapehd_cli(*words, "--box=1,1,9,9", cwd=tmp_path, status=1).stderr


def test_scenery_is_refused_unless_a_box_insists(trainer):
    model = trainer.model("shape")
    sky = to_srgb(backgrounds.sky(1).clip(0, 1))
    assert model.find_objects(sky) == []
    with pytest.raises(ShapeHDError, match="no object was found"):
        model.reconstruct(sky)
    assert model.reconstruct(sky, box=(50, 50, 150, 150)).sketch is not None


@pytest.mark.parametrize("blur", [0.5, 2])
def test_confidence_falls_with_the_width_of_the_blur_around_the_surface(blur):
    """Across a logistic edge of scale s, p (1 - p) integrates to s."""
    profile = 1 / (1 + np.exp((np.arange(128) - 63.25) / blur).clip(max=1e9))
    shape = Shape(np.broadcast_to(profile, (128,) * 3), 0.5, None, None)
    assert shape.confidence == pytest.approx(np.exp(-blur), rel=0.01)


@pytest.mark.parametrize(
    ("settings", "backbone"),
    [
        ({}, "dinov2"),
        ({"imagenet": ""}, False),
        ({"imagenet": "/mine"}, True),
        ({"imagenet": "/mine", "dinov2": "/own"}, "dinov2"),
    ],
)
def test_offline_settings_never_lead_to_a_download(settings, backbone):
    assert make_config({"preset": "cpu"} | settings).network.backbone == backbone
