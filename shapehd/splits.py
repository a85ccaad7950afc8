"""Dealing shapes into training, validation and test sets."""

from collections import Counter
from collections.abc import Mapping

from shapehd.seeds import fingerprint

HELD_OUT_SHARE = 0.1
"""Of all shapes for testing (ShapeHD, section 4.1). Ours: as much of the rest for validation."""


def assign_splits(categories: Mapping[str, str], earlier: Mapping[str, str]) -> dict[str, str]:
    """Return the split of each shape in `categories`, which maps shape ids to categories.

    A shape with an `earlier` split keeps it. New shapes make up what the held-out sets lack, in
    even measure from all categories. Three shapes are enough to have one in each set.
    """
    splits = {shape_id: earlier.get(shape_id, "train") for shape_id in categories}
    new = sorted(
        (shape_id for shape_id in categories if shape_id not in earlier),
        key=lambda shape_id: (categories[shape_id], fingerprint(shape_id)),
    )
    quota = {"test": max(1, round(HELD_OUT_SHARE * len(splits)))}
    quota["val"] = max(1, round(HELD_OUT_SHARE * (len(splits) - quota["test"])))
    for split, wanted in quota.items():
        counts = Counter(splits.values())
        lacking = min(wanted - counts[split], counts["train"] - 1)
        free = [shape_id for shape_id in new if splits[shape_id] == "train"]
        # Where there is a choice, a category's last training shape stays one.
        trained = {categories[shape_id]: shape_id for shape_id in free}
        trained |= {categories[s]: s for s in categories if earlier.get(s) == "train"}
        spare = [shape_id for shape_id in free if trained[categories[shape_id]] != shape_id]
        pool = spare if len(spare) >= lacking else free
        lacking = min(lacking, len(pool))
        for index in range(lacking):
            splits[pool[int((index + 0.5) * len(pool) / lacking)]] = split
    return splits
