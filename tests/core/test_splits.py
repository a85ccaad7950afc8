from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shapehd.config import SourceConfig
from shapehd.errors import ShapeHDError
from shapehd.meshes.layouts import Source
from shapehd.meshes.own_splits import own_splits
from shapehd.store.splits import LEDGER_COLUMNS, assign_splits, check_given, leaks, update_ledger

EMPTY = pd.DataFrame(columns=LEDGER_COLUMNS)
TABLE = "id,synsetId,modelId,split\n1,03001627,aa,train\n2,03001627,bb,test\n3,03001627,cc,val\n"


def shapes(*sizes):
    return {
        f"{kind}/{index}": str(kind) for kind, size in enumerate(sizes) for index in range(size)
    }


def test_a_tenth_of_each_category_is_tested_and_a_tenth_of_the_rest_validates():
    categories = shapes(100, 300, 600)
    counts = Counter((categories[s], split) for s, split in assign_splits(categories, {}).items())
    assert [counts[kind, "test"] for kind in "012"] == [10, 30, 60]
    assert [counts[kind, "val"] for kind in "012"] == [9, 27, 54]


@settings(derandomize=True)
@given(st.lists(st.integers(1, 12), min_size=1, max_size=6), st.integers(0, 30))
def test_small_sets_get_some_of_each_and_new_shapes_move_none(sizes, more):
    before = assign_splits(shapes(*sizes), {})
    assert len(set(before.values())) == min(sum(sizes), 3)
    after = assign_splits(shapes(*(size + more for size in sizes), more), before)
    assert after.items() >= before.items()


def test_a_categorys_only_shape_is_trained_on():
    splits = assign_splits(shapes(1, 4, 1, 1, 1), {})
    assert {shape_id[0] for shape_id, split in splits.items() if split != "train"} == {"1"}


def dealt(geometries, ledger=EMPTY, splits=None, models=None):
    """Return the ledger after shapes, named by their keys, of which equal values are copies."""
    table = pd.DataFrame({"shape_id": list(geometries), "category": "any"})
    table["model"] = [(models or {}).get(name, "") for name in geometries]
    table["signature"] = [np.random.default_rng(n).random(10) for n in geometries.values()]
    return update_ledger(ledger[LEDGER_COLUMNS], table, splits)


def test_copies_share_a_split_even_if_they_come_later_or_the_first_has_gone():
    ledger = dealt({f"a{n}": n for n in range(30)} | {f"b{n}": n for n in range(30)})
    ledger = dealt({f"c{n}": n for n in range(30)}, ledger)
    assert ledger.groupby(ledger.shape_id.str[1:]).split.nunique().max() == 1
    assert Counter(ledger.split) == {"train": 72, "val": 9, "test": 9} and not leaks(ledger)


def test_a_training_shape_that_is_edited_into_a_test_shape_is_left_out():
    geometries = {str(n): n for n in range(10)}
    ledger = dealt(geometries)
    trained, tested = (
        ledger.shape_id[ledger.split == split].iloc[0] for split in ("train", "test")
    )
    after = dealt(geometries | {trained: int(tested)}, ledger)
    assert after.split.tolist() == ledger.split.tolist() and list(leaks(after)) == [trained]


def test_a_given_split_is_kept_except_where_it_would_leak_a_test_shape():
    splits = {"chair/x": "test", "sofa/x": "train", "copy": "train", "b": "train", "c": "train"}
    geometries = {"chair/x": 0, "sofa/x": 1, "copy": 0, "b": 2, "c": 3, "unlisted": 4}
    ledger = dealt(geometries, splits=splits, models={"chair/x": "x", "sofa/x": "x"})
    assert ledger.shape_id[ledger.split == "test"].tolist() == ["chair/x"]
    assert set(leaks(ledger)) == {"sofa/x", "copy"} and "val" in set(ledger.split)
    check_given(ledger, splits)
    with pytest.raises(ShapeHDError, match="chair/x from test to train"):
        check_given(ledger, {"chair/x": "train"})


def read_table(folder, content):
    (folder / "all.csv").write_bytes(content)
    sources = [Source(name, "chair", name, "y", "-z", name) for name in ("aa", "bb", "cc", "dd")]
    return own_splits(folder, sources, SourceConfig(split="source"))


@pytest.mark.parametrize(
    "saved",
    [
        TABLE.encode(),
        TABLE.replace("\n", "\r\n").replace(",", ";").encode("utf-8-sig"),
        TABLE.replace(",", "\t").encode("utf-16"),
        TABLE.upper().replace(",", " , ").encode(),
        f"Répartition,,,\n,,,\n{TABLE}\n,,,\n".encode("cp1252"),
    ],
    ids=["clean", "excel", "unicode-text", "typed", "title"],
)
def test_a_split_table_is_read_however_it_was_saved(tmp_path, saved):
    assert read_table(tmp_path, saved) == {"aa": "train", "bb": "test", "cc": "val"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{TABLE}4,0,aa,test", "line 5: aa is in train"),
        (f"{TABLE}4,0,dd,tset", "line 5: 'tset'"),
        ("aa,train", "no header"),
        ("modelId,split\nzz,test", "none of the meshes"),
    ],
)
def test_a_bad_split_table_says_why(tmp_path, text, message):
    with pytest.raises(ShapeHDError, match=message):
        read_table(tmp_path, text.encode())


def test_modelnets_own_split_is_in_its_folders(tmp_path):
    sources = [Source(n, "bed", n, "z", "-y") for n in ("bed/Train/a.off", "bed/test/b.off")]
    found = own_splits(tmp_path, sources, SourceConfig(split="source"))
    assert list(found.values()) == ["train", "test"]
