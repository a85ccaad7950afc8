"""Renders of shapes that the bundled model has never seen, with their true grids."""

from functools import cache

import numpy as np
import pytest
from helpers import plain_mesh

import shapehd
from shapehd.config import RenderConfig
from shapehd.render.backgrounds import Backgrounds
from shapehd.render.sampling import sample_specs
from shapehd.render.variant import best_variant
from shapehd.render.views import render_views, use_variant
from shapehd.samples.meshes import VARIED
from shapehd.samples.varied.draw import Draw
from shapehd.seeds import random_for
from shapehd.voxelize.solid import voxelize

_CONFIG = RenderConfig(views=3, elevation=(15, 30), samples=4, bounces=2)


@cache
def scene(category, number=0):
    """Return three views of a shape, and its grid."""
    parts = VARIED[category][0](Draw(random_for("never trained on", category, number)))
    mesh = plain_mesh(np.concatenate([solid for solid, _ in parts]), (170, 60, 40), normalise=True)
    use_variant(best_variant(), threads=1)
    specs = sample_specs(f"{category}{number}", range(3), _CONFIG, Backgrounds(_CONFIG))
    return render_views(mesh, mesh.textures, specs, _CONFIG), voxelize(mesh.triangles)


@cache
def pretrained():
    return shapehd.load_model("pretrained", device="cpu")


def needs_backbone():
    try:
        _fetch()
    except shapehd.ShapeHDError:
        pytest.skip("needs DINOv2's weights from Hugging Face")


@cache
def _fetch():
    pretrained().recogniser.backbone()
