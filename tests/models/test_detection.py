"""Finding the object, with a network whose answers are known: it sees whatever is dark."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from shapehd.models.inference.detection import detect_by_silhouette as detect
from shapehd.models.inference.detection import find_by_silhouette, fitted_box
from shapehd.models.recognition.framing import PixelBox


class SeesDarkness:
    calls = 0

    def sketch(self, image, features=None):
        """Normals point right in the image's right half, and left in its left."""
        self.calls += len(image)
        silhouette = (1 - image.mean(dim=1, keepdim=True)) / 2
        side = torch.linspace(-1, 1, image.shape[-1]).sign().to(image)
        return torch.cat([silhouette * part for part in (0.5, side, 0, 0, 1)], dim=1)


def photo(grey):
    rgb = np.full((256, 256, 3), 255, np.uint8)
    rgb[40:140, 150:200], rgb[200:208, 20:28] = grey, grey
    return rgb


def test_a_clear_object_is_framed_without_the_speck_in_two_passes():
    _, _, sketch, confidence, _ = detect(network := SeesDarkness(), photo(0), None, 64, 0.6, "cpu")
    assert network.calls == 2 and confidence > 0.8
    # The crop is 1.15 times its height, and it is half as wide as high.
    assert sketch[4].mean().item() == pytest.approx(0.5 / 1.15**2, rel=0.12)


def test_a_faint_object_gets_test_time_augmentation_and_a_sharp_silhouette():
    _, _, sketch, confidence, _ = detect(
        network := SeesDarkness(), photo(140), None, 64, 0.6, "cpu"
    )
    assert network.calls == 10 and confidence == 0
    assert sketch[:, 32, 36].tolist() == pytest.approx([0.5, 1, 0, 0, 1], abs=1e-5)
    assert sketch[:, 32, 28].tolist() == pytest.approx([0.5, -1, 0, 0, 1], abs=1e-5)
    assert not sketch[:, :, :10].any()


def test_a_region_sets_the_crop():
    region = np.zeros((256, 256), bool)
    region[196:212, 16:32] = True
    _, _, sketch, *_ = detect(network := SeesDarkness(), photo(0), region, 64, 0, "cpu")
    assert network.calls == 1 and sketch[4].mean().item() == pytest.approx((8 / 18) ** 2, rel=0.05)


@pytest.mark.parametrize(("is_box", "calls"), [(True, 5), (False, 1)])
def test_only_a_box_leaves_the_outline_in_doubt(is_box, calls):
    region = np.zeros((256, 256), bool)
    region[40:140, 150:200], region[50, 160] = True, is_box
    detect(network := SeesDarkness(), photo(140), region, 64, 0.6, "cpu")
    assert network.calls == calls


def test_of_two_objects_the_larger_is_taken_and_both_are_found():
    rgb = np.full((128, 256, 3), 255, np.uint8)
    rgb[20:100, 160:220], rgb[40:100, 20:60] = 0, 0
    rgb[58:61, 160:220] = 255  # The larger one's silhouette is broken.
    boxes = find_by_silhouette(SeesDarkness(), rgb, 64, "cpu")
    assert np.array(boxes) == pytest.approx(
        np.array([[160, 20, 220, 100], [20, 40, 60, 100]]), abs=4
    )
    sketch = detect(SeesDarkness(), rgb, None, 64, 0, "cpu").sketch
    assert sketch[4].mean().item() == pytest.approx(0.72 / 1.15**2, rel=0.2)


def test_a_loose_box_is_fitted_to_the_silhouette():
    recogniser = SimpleNamespace(device="cpu", features=lambda *_: None)
    box = fitted_box(recogniser, SeesDarkness(), photo(0), PixelBox(110, 43, 240, 180), 128)
    assert box == pytest.approx((150, 40, 200, 140), abs=2)
