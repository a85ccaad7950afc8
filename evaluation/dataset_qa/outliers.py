"""Finding the shapes whose proportions or orientation are at odds with their category."""

from collections.abc import Collection, Iterator

import numpy as np

from shapehd.geometry.frames import axes_of, parse_axes, world_rotation
from shapehd.progress import on_all_cores
from shapehd.seeds import fingerprint
from shapehd.store.dataset import Dataset
from shapehd.voxelize.alignment.consensus import FEWEST, ODD, Category
from shapehd.voxelize.alignment.descriptors import describe
from shapehd.voxelize.alignment.turns import ROTATIONS

_LEAST_FACTOR = 2.5
_DEVIATIONS = 6
"""A ratio of two sides is odd if it is off the median by that factor, and by this many MADs."""
_FEWEST_VOXELS = 200
"""Even a wire from corner to corner occupies about this many."""


def find_outliers(data: Dataset, ignoring: Collection[str]) -> dict[str, str]:
    """Return what is odd about each such shape, by its id."""
    shapes = data.shapes[data.shapes.has_grid & ~data.shapes.shape_id.isin(ignoring)]
    odd = dict[str, str]()

    def measure(shape_id: str) -> np.ndarray:
        if (count := np.count_nonzero(grid := data.occupancy(shape_id))) < _FEWEST_VOXELS:
            odd[shape_id] = f"it has only {count} voxels"
        return describe(grid)

    ids = sorted(shapes.shape_id, key=lambda shape_id: fingerprint("exemplar", shape_id))
    descriptors = np.array(on_all_cores("compare", measure, ids, "shapes"))
    shapes = shapes.set_index("shape_id").loc[ids]
    for rows in shapes.groupby("category").indices.values():
        if len(rows) < FEWEST:
            continue
        for at, oddity in _odd_proportions(descriptors["extents"][rows]):
            odd.setdefault(ids[rows[at]], oddity)
        turns, gains = Category(descriptors[rows]).outliers()
        for at in np.flatnonzero(gains > ODD).tolist():
            shape_id, remedy = ids[rows[at]], ""
            if "axes" in shapes:
                now = world_rotation(*parse_axes(shapes["axes"][shape_id]))
                remedy = (
                    f": try --axes '{shape_id}={','.join(axes_of(ROTATIONS[turns[at]] @ now))}'"
                )
            odd.setdefault(shape_id, f"it is not turned like the rest of its category{remedy}")
    return dict(sorted(odd.items()))


def _odd_proportions(log_extents: np.ndarray) -> Iterator[tuple[int, str]]:
    """Compare the sorted sides of the boxes, which do not depend on the orientation."""
    sides = np.sort(log_extents, axis=1)
    ratios = sides[:, :2] - sides[:, 2:]
    offsets = np.abs(ratios - (typical := np.median(ratios, axis=0)))
    limits = np.maximum(np.log(_LEAST_FACTOR), _DEVIATIONS * np.median(offsets, axis=0))
    for at in np.flatnonzero((offsets > limits).any(axis=1)).tolist():
        own, usual = ("1 : {1:.2f} : {0:.2f}".format(*np.exp(r)) for r in (ratios[at], typical))
        yield at, f"its proportions are {own}, and its category's are {usual}"
