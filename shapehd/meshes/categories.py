"""Category names, their synonyms, and ShapeNet's synset ids."""

import re
from collections.abc import Iterable

from shapehd.errors import ShapeHDError

SYNSETS = {
    "02691156": "plane", "02747177": "trash_bin", "02773838": "bag", "02801938": "basket",
    "02808440": "bathtub", "02818832": "bed", "02828884": "bench", "02834778": "bicycle",
    "02843684": "birdhouse", "02858304": "small_boat", "02871439": "bookshelf",
    "02876657": "bottle", "02880940": "bowl", "02924116": "bus", "02933112": "cabinet",
    "02942699": "camera", "02946921": "can", "02954340": "cap", "02958343": "car",
    "02992529": "cellphone", "03001627": "chair", "03046257": "clock", "03085013": "keyboard",
    "03207941": "dishwasher", "03211117": "display", "03261776": "earphone", "03325088": "faucet",
    "03337140": "file_cabinet", "03467517": "guitar", "03513137": "helmet", "03593526": "jar",
    "03624134": "knife", "03636649": "lamp", "03642806": "laptop", "03691459": "speaker",
    "03710193": "mailbox", "03759954": "microphone", "03761084": "microwave",
    "03790512": "motorbike", "03797390": "mug", "03928116": "piano", "03938244": "pillow",
    "03948459": "pistol", "03991062": "flowerpot", "04004475": "printer", "04074963": "remote",
    "04090263": "rifle", "04099429": "rocket", "04225987": "skateboard", "04256520": "sofa",
    "04330267": "stove", "04379243": "table", "04401088": "phone", "04460130": "tower",
    "04468005": "train", "04530566": "boat", "04554684": "washer",
}  # fmt: skip
"""These are ShapeNetCore's classes. Bicycles and small boats are in v1 only."""

NAMED_SETS = {
    "paper3": "chair car plane",
    "paper13": "chair car plane bench cabinet display lamp speaker rifle sofa table phone boat",
    "paper10": "bench cabinet display lamp speaker rifle sofa table phone boat",
}

_SYNONYMS = {
    "aeroplane": "plane", "airplane": "plane", "ashcan": "trash_bin", "couch": "sofa",
    "flower_pot": "flowerpot", "loudspeaker": "speaker", "microwaves": "microwave",
    "monitor": "display", "motorcycle": "motorbike", "telephone": "phone", "vessel": "boat",
    "watercraft": "boat",
}  # fmt: skip


def canonical_name(category: str) -> str:
    """Return a category's canonical name, given any synonym or its synset id."""
    name = re.sub(r"[\s-]+", "_", category.strip().lower())
    # A spreadsheet, or a TOML number, drops a synset id's leading zero.
    return SYNSETS.get(name.zfill(8)) or _SYNONYMS.get(name, name)


def canonical_names(categories: Iterable[str]) -> set[str]:
    """Return the categories' canonical names, with named sets such as `paper3` expanded."""
    return {
        part
        for name in map(canonical_name, categories)
        for part in NAMED_SETS.get(name, name).split()
    }


def chosen_names(asked: Iterable[str], present: Iterable[str], owner: str) -> list[str]:
    """Return the canonical names of the categories `asked` for, which must all be `present`."""
    wanted, names = canonical_names(asked), set(map(canonical_name, present))
    if unknown := wanted - names - {"all"}:
        raise ShapeHDError(f"{owner} has no {min(unknown)!r}, only {', '.join(sorted(names))}")
    return sorted(names if "all" in wanted else wanted)


def held_out_names(asked: Iterable[str], present: Iterable[str]) -> list[str]:
    """Return those of the `present` categories that are to be held out. One must be left."""
    names = {category: canonical_name(category) for category in present}
    wanted = chosen_names(asked, names, "the dataset")
    if wanted and set(wanted) == set(names.values()):
        raise ShapeHDError("every category is held out, which leaves none to train on")
    return sorted(category for category, name in names.items() if name in wanted)
