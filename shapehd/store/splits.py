"""Dealing shapes into training, validation and test sets, so that none leaks into another.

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
"""From the least held out to the most."""
LEDGER_COLUMNS = ["shape_id", "split", "model", "signature"]
HELD_OUT_SHARE = 0.1
"""Of all shapes for testing (ShapeHD, section 4.1). Ours: as much of the rest for validation."""

GivenSplits = Mapping[str, str]
"""A source's own split of the shapes that it lists, by id."""

_ALIKE = 4e-5
"""Signatures this close are of one mesh. Rounding to five decimals moves them by less."""


def update_ledger(
    ledger: pd.DataFrame, shapes: pd.DataFrame, given: GivenSplits | None
) -> pd.DataFrame:
    """Add `shapes` to the ledger, and give each row the id of the first in its `group` of copies.

    A new shape takes the split that it is given, or else that of its copies, or else is dealt one.
    """
    splits = dict(zip(ledger.shape_id, ledger.split, strict=True))
    rows = pd.concat([shapes, ledger]).drop_duplicates("shape_id")
    rows = rows.sort_values("shape_id", ignore_index=True)
    rows["group"] = _groups(rows)
    ids, groups = rows.shape_id.tolist(), rows.group.tolist()
    splits = {shape: split for shape, split in (given or {}).items() if split != "train"} | splits

    settled: dict[str, str] = {}
    for shape_id, group in zip(ids, groups, strict=True):
        if shape_id in splits:
            settled[group] = max(splits[shape_id], settled.get(group, "train"), key=SPLITS.index)
    present = rows.dropna(subset="category").drop_duplicates("group")
    lacking = ("test", "val") if given is None else () if "val" in given.values() else ("val",)
    dealt = assign_splits(dict(zip(present.group, present.category, strict=True)), settled, lacking)
    if given is not None:
        # A given test set takes in nothing else. A copy of one of its shapes becomes a leak.
        dealt = {group: "train" if split == "test" else split for group, split in dealt.items()}
    rows["split"] = [splits.get(s) or dealt[group] for s, group in zip(ids, groups, strict=True)]
    return rows[[*LEDGER_COLUMNS, "group"]]


def leaks(ledger: pd.DataFrame) -> dict[str, str]:
    """Say why each shape must be left out whose copy is in a set that is more held out."""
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

    A shape with an `earlier` split keeps it. New shapes make up what the `held_out` sets lack, in
    even measure from all categories. Three shapes are enough to have one in each set.
    """
    splits = {shape_id: earlier.get(shape_id, "train") for shape_id in categories}
    new = sorted(
        (shape_id for shape_id in categories if shape_id not in earlier),
        key=lambda shape_id: (categories[shape_id], fingerprint(shape_id)),
    )
    for split in held_out:
        counts = Counter(splits.values())
        whole = len(splits) - (counts["test"] if split == "val" else 0)
        wanted = max(1, round(HELD_OUT_SHARE * whole))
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


def has_copy(signatures: np.ndarray, others: Sequence[Sequence[float]]) -> np.ndarray:
    """Say for each of `signatures` whether one of `others` is of the same mesh."""
    tree = KDTree(np.reshape(others, (-1, signatures.shape[1])))
    return np.isfinite(tree.query(signatures, p=np.inf, distance_upper_bound=1.5 * _ALIKE)[0])


def _groups(rows: pd.DataFrame) -> pd.Series:
    """Link the rows that have one geometry or one ShapeNet id, and name each group."""
    steps = np.rint(np.array(rows.signature.tolist()) / (_ALIKE / 2))
    # Equal ones first, or thousands of copies of one file would make millions of pairs.
    distinct, firsts, which = np.unique(steps, axis=0, return_index=True, return_inverse=True)
    near = KDTree(distinct).query_pairs(2, p=np.inf, output_type="ndarray")
    own = np.arange(len(rows))
    same_id = pd.Series(own).groupby(rows.model).transform("first").where(rows.model != "", own)
    links = np.r_[firsts[near], np.c_[own, firsts[which]], np.c_[own, same_id]]
    graph = coo_array((np.ones(len(links)), links.T), shape=(len(rows), len(rows)))
    return rows.shape_id.groupby(connected_components(graph, directed=False)[1]).transform("first")
