"""Finding the camera from which a photo shows a known shape, and framing it as a stored view."""

from collections.abc import Callable
from dataclasses import astuple, dataclass
from functools import cached_property
from itertools import product

import numpy as np
from jaxtyping import Bool, Float
from numba import njit
from PIL import Image
from scipy import ndimage

from shapehd.errors import ShapeHDError
from shapehd.flows.build.importing.solids import Solid
from shapehd.geometry.cameras import FOV_LIMITS, IMAGE_SIZE, Camera
from shapehd.images import Picture, border
from shapehd.store.view import View
from shapehd.voxelize.surface import bounds

Mask = Bool[np.ndarray, "h w"]

_SIDE = 32
"""The coarse search compares silhouettes of this size, each scaled to fill it."""
_CAMERAS = [Camera(*angles) for angles in product(range(0, 360, 10), range(-60, 81, 10))]
_HYPOTHESES = 6
_STEPS = np.array([5, 5, 3, 12])
"""Refinement begins with these steps in azimuth, elevation, roll and field of view."""
_LIMITS = np.array([(-np.inf, np.inf), (-90, 90), (-45, 45), FOV_LIMITS]).T
_LEAST_IOU = 0.5
"""A photo whose mask overlaps the shape's silhouette by less than this shows another shape."""


@dataclass(frozen=True)
class Observation:
    mask: Mask
    rgb: Picture | None
    z_depth: Float[np.ndarray, "h w"] | None = None


@dataclass(frozen=True)
class Registration:
    solid: Solid

    def view(self, seen: Observation, known: Camera | None = None) -> tuple[Camera, View]:
        """Return an observation's camera and view. A `known` camera is taken if it fits."""
        if not seen.mask.any():
            raise ShapeHDError("it shows no object")
        camera, view, iou = known, None, 0.0
        if camera:
            view, iou, _ = self._compare(seen, camera)
        if camera is None or view is None or iou < _LEAST_IOU:
            cameras = self._hypotheses(seen.mask)
            camera = max(cameras, key=lambda own: sum(self._compare(seen, own)[1:]))
            view, iou, _ = self._compare(seen, camera)
        if iou < _LEAST_IOU:
            raise ShapeHDError(f"no view of the shape fits its silhouette: the IoU is {iou:.2f}")
        return camera, view

    def _hypotheses(self, mask: Mask) -> list[Camera]:
        """Return the distinct cameras whose silhouettes fit best, each refined."""
        rows, columns = np.nonzero(mask[:: (step := max(mask.shape) // 1024 + 1), ::step])
        target = _splat(columns.astype(float), rows.astype(float))

        def fit(silhouettes: np.ndarray) -> np.ndarray:
            return -np.square(silhouettes - target).sum(axis=(-2, -1))

        scores, found = fit(self._silhouettes), list[Camera]()
        directions = np.array([camera.world_to_camera[2, :3] for camera in _CAMERAS])
        for _ in range(_HYPOTHESES):
            best = scores.argmax()
            scores[directions @ directions[best] > np.cos(np.radians(25))] = -np.inf
            found.append(_climb(_CAMERAS[best], lambda own: float(fit(self._silhouette(own)))))
        return found

    @cached_property
    def _silhouettes(self) -> Float[np.ndarray, "cameras 32 32"]:
        return np.array([self._silhouette(camera) for camera in _CAMERAS])

    def _silhouette(self, camera: Camera) -> Float[np.ndarray, "32 32"]:
        x, y, z = camera.world_to_camera[:3, :3] @ self.solid.surface_points.T
        return _splat(x / (z + camera.distance), y / (z + camera.distance))

    def _compare(self, seen: Observation, camera: Camera) -> tuple[View, float, float]:
        """Return the view, its silhouette's IoU with the mask, and how well its inside agrees.

        The silhouette alone would often confuse a shape's front with its back.
        """
        ray_depth, normal = self.solid.render(camera)
        if not (silhouette := ray_depth > 0).any():
            raise ShapeHDError("the shape is too thin to be seen")
        warp = _similarity(seen.mask, silhouette)
        mask = warp(seen.mask * np.uint8(255), 0) > 127
        both = ndimage.binary_erosion(mask & silhouette)
        if seen.rgb is None:  # A depth map's image is the shape in grey, lit from the camera.
            shade = np.where(silhouette, 60 - 160 * normal[..., 2].clip(max=0), 255)
            rgb = np.dstack([shade.astype(np.uint8)] * 3)
        else:
            rgb = warp(seen.rgb, tuple(np.median(border(seen.rgb), axis=0).astype(int).tolist()))
        if seen.z_depth is not None:
            z_depth = warp(seen.z_depth, 0) / (warp(np.sign(seen.z_depth), 0) + 1e-6)
            agreement = _correlation(z_depth[both], ray_depth[both])
        else:
            geometry = np.dstack([normal, 20 * ray_depth])
            agreement = _correlation(
                _edges(np.sqrt(rgb, dtype=np.float32))[both], _edges(geometry)[both]
            )
        view = View(rgb, ray_depth, normal, camera.intrinsics, camera.world_to_camera)
        return view, (mask & silhouette).sum() / (mask | silhouette).sum(), 0.3 * agreement


def _climb(camera: Camera, score: Callable[[Camera], float]) -> Camera:
    """Improve a camera by pattern search, with steps that shrink."""
    best, steps = score(camera), np.vstack([np.diag(_STEPS), -np.diag(_STEPS)])
    for scale in (1, 1, 1, 0.5, 0.5, 0.25):
        for step in scale * steps:
            azimuth, *rest = np.clip(astuple(camera) + step, *_LIMITS).tolist()
            if (own := score(moved := Camera(azimuth % 360, *rest))) > best:
                camera, best = moved, own
    return camera


def _similarity(mask: Mask, silhouette: Mask) -> Callable[[np.ndarray, object], np.ndarray]:
    """Return a function that shifts and scales an image, so that `mask` lies on `silhouette`."""
    source, target = (
        np.array([(s.start, s.stop) for s in bounds(m)[::-1]]) for m in (mask, silhouette)
    )
    scale = np.linalg.norm(np.diff(source)) / np.linalg.norm(np.diff(target))
    factor = max(int(scale), 1)  # A large photo is reduced first, or it would alias.
    left, top = (source.mean(axis=1) - scale * target.mean(axis=1)) / factor
    matrix = scale / factor, 0, left, 0, scale / factor, top

    def warp(pixels: np.ndarray, fill: object) -> np.ndarray:
        image, size = Image.fromarray(pixels).reduce(factor), (IMAGE_SIZE, IMAGE_SIZE)
        method, resample = Image.Transform.AFFINE, Image.Resampling.BILINEAR
        return np.asarray(image.transform(size, method, matrix, resample, fillcolor=fill))  # type: ignore[arg-type]

    return warp


def _edges(image: Float[np.ndarray, "h w c"]) -> Float[np.ndarray, "h w"]:
    strength = np.square(np.gradient(image, axis=(0, 1))).sum(axis=(0, 3)) ** 0.25
    return ndimage.gaussian_filter(strength, 1.5)


def _correlation(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.corrcoef(a, b)[0, 1]) if len(a) and np.ptp(a) and np.ptp(b) else 0.0


@njit(cache=True, nogil=True)
def _splat(x: Float[np.ndarray, "n"], y: Float[np.ndarray, "n"]) -> Float[np.ndarray, "32 32"]:
    """Draw points with soft edges, centred and scaled to fill the image."""
    image = np.zeros((_SIDE, _SIDE), np.float32)
    scale = (_SIDE - 3) / max(x.max() - x.min(), y.max() - y.min(), 1e-9)
    middle_x, middle_y = (x.max() + x.min()) / 2, (y.max() + y.min()) / 2
    for at in range(len(x)):
        u, v = (
            (x[at] - middle_x) * scale + _SIDE / 2 - 0.5,
            (y[at] - middle_y) * scale + _SIDE / 2 - 0.5,
        )
        for row in range(int(v), int(v) + 2):
            for column in range(int(u), int(u) + 2):
                cover = min(2 - 2 * max(abs(u - column), abs(v - row)), 1.0)
                image[row, column] = max(image[row, column], cover)
    return image
