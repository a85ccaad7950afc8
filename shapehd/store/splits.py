"""Assigning shapes to training, validation and test splits, without leaking duplicates.

The ledger has a row for every shape that a dataset has ever had, and a row's split never changes.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from shapehd.errors import ShapeHDError
from shapehd.seeds import fingerprint

SPLITS = ("train", "val", "test")
"""The splits are ordered from the least held out to the most."""
LEDGER_COLUMNS = ["shape_id", "split", "model", "signature"]
HELD_OUT_SHARE = 0.1
"""This share is held out for testing (ShapeHD, section 4.1) and, of the rest, for validation."""

GivenSplits = Mapping[str, str]
"""A source's official split maps the ids of the shapes that it lists to their splits."""

_DUPLICATE_TOLERANCE = 4e-5
"""Signatures this close belong to duplicates. Rounding to five decimals moves them by less."""


def update_ledger(
    ledger: pd.DataFrame, shapes: pd.DataFrame, given: GivenSplits | None
) -> pd.DataFrame:
    """Add `shapes` to the ledger, and name each `group` of duplicates after its first shape.

    A new shape takes its official split, or else that of its duplicates, or else is assigned one.
    """
    splits = dict(zip(ledger.shape_id, ledger.split, strict=True))
    rows = pd.concat([shapes, ledger]).drop_duplicates("shape_id")
    rows = rows.sort_values("shape_id", ignore_index=True)
    rows["group"] = _duplicate_groups(rows)
    ids, groups = rows.shape_id.tolist(), rows.group.tolist()
    splits = {shape: split for shape, split in (given or {}).items() if split != "train"} | splits

    fixed: dict[str, str] = {}
    for shape_id, group in zip(ids, groups, strict=True):
        if shape_id in splits:
            fixed[group] = max(splits[shape_id], fixed.get(group, "train"), key=SPLITS.index)
    present = rows.dropna(subset="category").drop_duplicates("group")
    missing = ("test", "val") if given is None else () if "val" in given.values() else ("val",)
    assigned = assign_splits(
        dict(zip(present.group, present.category, strict=True)), fixed, missing
    )
    if given is not None:
        # An official test split is never extended, so a duplicate of one of its shapes is a leak.
        assigned = {
            group: "train" if split == "test" else split for group, split in assigned.items()
        }
    rows["split"] = [splits.get(s) or assigned[group] for s, group in zip(ids, groups, strict=True)]
    return rows[[*LEDGER_COLUMNS, "group"]]


def leaks(ledger: pd.DataFrame) -> dict[str, str]:
    """Return a reason to drop each shape that has a duplicate in a more held-out split."""
    ranked = ledger.assign(rank=ledger.split.map(SPLITS.index))
    most = ranked.loc[ranked.groupby("group")["rank"].idxmax()].set_index("group")
    pairs = ranked.join(most.add_suffix("_held"), on="group").query("rank < rank_held")
    return {
        pair.shape_id: f"it is in {pair.split}, and is a copy of {pair.shape_id_held} in "
        f"{pair.split_held}"
        for pair in pairs.itertuples()
    }


def check_given(ledger: pd.DataFrame, given: GivenSplits) -> None:
    """Refuse a split that would move shapes. Validation shapes may have come out of `train`."""
    moved = [
        (shape_id, kept)
        for shape_id, kept in zip(ledger.shape_id, ledger.split, strict=True)
        if given.get(shape_id, kept) not in (kept, "train" if kept == "val" else kept)
    ]
    if moved:
        shape_id, kept = moved[0]
        raise ShapeHDError(
            f"that split would move {len(moved)} shapes, such as {shape_id} from {kept} to "
            f"{given[shape_id]}, and a shape keeps its split for good: use a new workspace"
        )


def assign_splits(
    categories: Mapping[str, str],
    earlier: Mapping[str, str],
    held_out: Sequence[str] = ("test", "val"),
) -> dict[str, str]:
    """Return the split of each shape in `categories`, which maps shape ids to categories.

    A shape with an `earlier` split keeps it. New shapes fill up the `held_out` splits, stratified
    by category. Three shapes are enough to have one in each split.
    """
    splits = {shape_id: earlier.get(shape_id, "train") for shape_id in categories}
    new = sorted(
        (shape_id for shape_id in categories if shape_id not in earlier),
        key=lambda shape_id: (categories[shape_id], fingerprint(shape_id)),
    )
    for split in held_out:
        counts = Counter(splits.values())
        total = len(splits) - (counts["test"] if split == "val" else 0)
        wanted = max(1, round(HELD_OUT_SHARE * total))
        missing = min(wanted - counts[split], counts["train"] - 1)
        unassigned = [shape_id for shape_id in new if splits[shape_id] == "train"]
        # Where there is a choice, a category's last training shape stays one.
        trained = {categories[shape_id]: shape_id for shape_id in unassigned}
        trained |= {categories[s]: s for s in categories if earlier.get(s) == "train"}
        surplus = [shape_id for shape_id in unassigned if trained[categories[shape_id]] != shape_id]
        pool = surplus if len(surplus) >= missing else unassigned
        missing = min(missing, len(pool))
        for index in range(missing):
            splits[pool[int((index + 0.5) * len(pool) / missing)]] = split
    return splits


def has_copy(signatures: np.ndarray, others: Sequence[Sequence[float]]) -> np.ndarray:
    """Say for each of `signatures` whether one of `others` is of the same mesh."""
    tree = KDTree(np.reshape(others, (-1, signatures.shape[1])))
    return np.isfinite(
        tree.query(signatures, p=np.inf, distance_upper_bound=1.5 * _DUPLICATE_TOLERANCE)[0]
    )


def _duplicate_groups(rows: pd.DataFrame) -> pd.Series:
    """Group rows with the same geometry or ShapeNet id, and return each group's first shape id."""
    quantized = np.rint(np.array(rows.signature.tolist()) / (_DUPLICATE_TOLERANCE / 2))
    # Exact duplicates are merged first, since thousands of them would make millions of pairs.
    distinct, firsts, which = np.unique(quantized, axis=0, return_index=True, return_inverse=True)
    near = KDTree(distinct).query_pairs(2, p=np.inf, output_type="ndarray")
    own = np.arange(len(rows))
    same_id = pd.Series(own).groupby(rows.model).transform("first").where(rows.model != "", own)
    links = np.r_[firsts[near], np.c_[own, firsts[which]], np.c_[own, same_id]]
    graph = coo_array((np.ones(len(links)), links.T), shape=(len(rows), len(rows)))
    return rows.shape_id.groupby(connected_components(graph, directed=False)[1]).transform("first")
