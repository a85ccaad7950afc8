"""What an evaluation leaves on disk, and its table for the terminal."""

import json
from pathlib import Path

import pandas as pd
from PIL import Image

from shapehd.dataset import Dataset
from shapehd.evaluation.pictures import gallery
from shapehd.evaluation.sampling import spread
from shapehd.evaluation.scoring import MEAN_SHAPE, MODEL, REFINED, TRUTH, Summary
from shapehd.models.model import Model

GALLERY = "gallery.png"
EXAMPLE = "example.png"


def write_report(
    folder: Path, model: Model, data: Dataset, scores: pd.DataFrame, summary: Summary
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    scores.to_parquet(folder / "scores.parquet", index=False)
    (folder / "summary.json").write_text(json.dumps(summary, indent=2), encoding="utf-8")
    examples = scores.drop_duplicates(["shape_id", "view"])
    gallery(model, data, spread(examples, 9)).save(folder / GALLERY)

    # A photo to try `reconstruct` on: a test view, from where a person would stand.
    shape_id = spread(examples, 1).shape_id.iloc[0]
    views = data.views[data.views.shape_id == shape_id]
    view = views.view[(views.elevation - 20).abs().idxmin()]
    Image.fromarray(data.view(shape_id, view).rgb).save(folder / EXAMPLE)


def score_table(summary: Summary) -> str:
    """Return a line for each category, with the model's scores beside the mean shape's."""
    rows = {(row["method"], row["input"]): row for row in summary}
    titles = {MODEL: "{}", REFINED: "{}, refined"}
    columns = {titles[m].format(source): row for (m, source), row in rows.items() if m in titles}
    columns["mean shape"] = rows[MEAN_SHAPE, "image"]
    first = columns["image"]
    table = pd.DataFrame(
        {
            (title, name): [
                *(scores[metric] for scores in row["categories"].values()),
                row[metric],
            ]
            for metric, title in {"iou": "IoU", "chamfer": "Chamfer"}.items()
            for name, row in columns.items()
        },
        index=[*first["categories"], "all"],
    )
    return (
        f"Pix3D protocol, on {first['views']} views of {first['shapes']} test shapes:\n\n"
        f"{table.to_string(float_format='{:.3f}'.format, col_space=8)}\n\n"
        "Higher IoU is better, and lower Chamfer distance: "
        f"the truth itself scores {rows[TRUTH, 'image']['chamfer']:.3f}."
    )
