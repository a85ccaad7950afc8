"""Writes an evaluation's report: one HTML page, and the tables and figures behind it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Shaped
from PIL import Image

from shapehd.evaluation.metrics.protocol import LOWER_IS_BETTER, fill_cube
from shapehd.evaluation.report import prose
from shapehd.evaluation.report.activations import most_selective_units
from shapehd.evaluation.report.charts import score_charts, training_charts
from shapehd.evaluation.report.galleries import gallery
from shapehd.evaluation.report.html import packed_grid, picture_uri, write_page
from shapehd.evaluation.report.tables import summary_tables
from shapehd.evaluation.sampling import spread
from shapehd.evaluation.scoring import MODEL, Results
from shapehd.files import replacing
from shapehd.geometry.frames import GRID_SIZE
from shapehd.models.model import InputKind
from shapehd.models.storage.history import read_curves, read_shapes
from shapehd.store.dataset import Dataset
from shapehd.voxelize.picture import BLUE, GREY, draw_grid
from shapehd.voxelize.surface import bounds

PAGE = "report.html"
GALLERY = "gallery.png"
EXAMPLE = "example.png"

_CASES = 3
"""The page shows this many best and median cases, and twice as many worst ones."""


def write_report(
    folder: Path, results: Results, data: Dataset, model_folder: Path, notes: Sequence[str] = ()
) -> None:
    """Write the report in `folder`. The sentences in `notes` are shown at the top of its page."""
    model, samples = results.model, results.samples
    with replacing(folder / "scores.parquet") as partial:
        samples.to_parquet(partial, index=False)
    (folder / "summary.json").write_text(json.dumps(results.summary, indent=2), encoding="utf-8")
    if results.benchmark.name == "test":
        gallery(model, data, spread(results.benchmark.examples, 9)).save(folder / GALLERY)
        # The user gets one image to try `reconstruct` on.
        view = data.eye_level_view(spread(samples, 1).shape_id.iloc[0])
        Image.fromarray(view.rgb).save(folder / EXAMPLE)

    for name, table in summary_tables(results.summary).items():
        table.write(folder, name)

    def section(source: InputKind) -> dict[str, Any]:
        rows = [row for row in results.summary if row["input"] == source]
        return {
            "input": source,
            "rows": rows,
            "verdict": prose.overall_verdict(rows),
            "tables": summary_tables(rows, ()),
            "charts": score_charts(folder, results, source),
            "cases": _cases(results, source),
        }

    curves = read_curves(model_folder)
    write_page(
        folder / PAGE,
        "report.html",
        title=results.benchmark.title,
        model=model,
        data=data,
        notes=notes,
        ours=MODEL,
        lower_is_better=LOWER_IS_BETTER,
        verdict=prose.verdict,
        protocol=prose.protocol_note(results.summary[0]),
        finetuning=prose.finetuning_note(curves["finetune"].get("val_chamfer", {})),
        sections=list(map(section, samples.input.unique())),
        training=list(training_charts(folder, curves)),
        course=_finetuning_steps(model_folder, model.level),
        units=[
            (unit.number, list(map(picture_uri, unit.pictures)))
            for unit in most_selective_units(model, data)
        ],
    )


def ranked_cases(samples: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Pick views by Chamfer distance. Among the best, and the worst, a shape shows only once."""
    ranked = samples.sort_values("chamfer")
    middle = max((len(ranked) - _CASES) // 2, 0)
    return {
        "Best": ranked.drop_duplicates("shape_id").head(_CASES),
        "Median": ranked[middle : middle + _CASES],
        "Worst": ranked[::-1].drop_duplicates("shape_id").head(2 * _CASES),
    }


def _cases(results: Results, source: InputKind) -> dict[str, list[dict[str, Any]]]:
    def shown(sample: dict[str, Any]) -> dict[str, Any]:
        shape = results.benchmark.predict(results.model, sample, source, False)
        pictures = ({} if shape.photo is None else {"input": shape.photo}) | shape.sketch_pictures()
        return sample | {
            "pictures": {title: picture_uri(picture) for title, picture in pictures.items()},
            "prediction": _drawn(shape.occupancy, shape.surface_level),
            "truth": _drawn(results.benchmark.truth(sample["shape_id"]), 0.5, GREY),
        }

    own = results.samples[(results.samples.method == MODEL) & (results.samples.input == source)]
    return {
        rank: list(map(shown, rows.to_dict("records"))) for rank, rows in ranked_cases(own).items()
    }


def _finetuning_steps(model_folder: Path, level: float) -> dict[str, Any] | None:
    if not (shapes := read_shapes(model_folder, 5)):
        return None
    return {
        "photo": picture_uri(shapes[0]["photo"]),
        "truth": _drawn(shapes[0]["truth"], 0.5, GREY),
        "steps": {int(kept["step"]): _drawn(kept["percent"] / 100, level) for kept in shapes},
    }


def _drawn(
    occupancy: Shaped[np.ndarray, "x y z"], level: float, color: tuple[int, int, int] = BLUE
) -> dict[str, str]:
    """Return a shape as a grid for the viewer, and as a still picture, which is what prints."""
    # `draw_grid` frames a shape whose bounding box has a diagonal as long as the grid's side.
    sides = (
        [s.stop - s.start for s in bounds(inside)] if (inside := occupancy > level).any() else [1]
    )
    half = int(GRID_SIZE * max(sides) / np.linalg.norm(sides)) // 2
    framed = np.pad(fill_cube(occupancy, 2 * half), GRID_SIZE // 2 - half)
    still = picture_uri(draw_grid(framed, level, color=color))
    return {"grid": packed_grid(occupancy, level), "still": still}
