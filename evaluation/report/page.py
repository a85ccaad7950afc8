"""What an evaluation leaves on disk: one page, and the figures behind it."""

import json
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from shapehd.evaluation.baselines import BASELINES
from shapehd.evaluation.metrics.protocol import METRICS
from shapehd.evaluation.report.activations import most_selective_units
from shapehd.evaluation.report.charts import score_chart, training_chart
from shapehd.evaluation.report.galleries import gallery
from shapehd.evaluation.report.html import packed_grid, picture_uri, write_page
from shapehd.evaluation.report.tables import protocol_note, verdict
from shapehd.evaluation.sampling import spread
from shapehd.evaluation.scoring import MODEL, Results
from shapehd.files import replacing
from shapehd.models.model import InputKind
from shapehd.models.storage.history import read_curves, read_shapes
from shapehd.store.dataset import Dataset

PAGE = "report.html"
GALLERY = "gallery.png"
EXAMPLE = "example.png"

_CASES = 3
"""Of the best and the median. Twice as many of the worst are shown."""


def write_report(folder: Path, results: Results, data: Dataset, model_folder: Path) -> None:
    model, samples = results.model, results.samples
    with replacing(folder / "scores.parquet") as partial:
        samples.to_parquet(partial, index=False)
    (folder / "summary.json").write_text(json.dumps(results.summary, indent=2), encoding="utf-8")
    if results.benchmark.name == "test":
        gallery(model, data, spread(results.benchmark.examples, 9)).save(folder / GALLERY)
        # A photo to try `reconstruct` on.
        view = data.standing_view(spread(samples, 1).shape_id.iloc[0])
        Image.fromarray(view.rgb).save(folder / EXAMPLE)

    sections = [
        {
            "input": source,
            "rows": [row for row in results.summary if row["input"] == source],
            "chart": score_chart(results, source),
            "cases": _cases(results, source),
        }
        for source in samples.input.unique()
    ]
    write_page(
        folder / PAGE,
        "report.html",
        title=results.benchmark.title,
        model=model,
        data=data,
        metrics=METRICS,
        baselines=BASELINES,
        verdict=verdict,
        protocol=protocol_note(results.summary[0]),
        sections=sections,
        training=training_chart(read_curves(model_folder)),
        course=_course(model_folder, model.level),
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
            "prediction": packed_grid(shape.occupancy, shape.surface_level),
            "truth": packed_grid(results.benchmark.truth(sample["shape_id"]), 0.5),
        }

    own = results.samples[(results.samples.method == MODEL) & (results.samples.input == source)]
    return {
        rank: list(map(shown, rows.to_dict("records"))) for rank, rows in ranked_cases(own).items()
    }


def _course(model_folder: Path, level: float) -> dict[str, Any] | None:
    if not (shapes := read_shapes(model_folder, 5)):
        return None
    return {
        "photo": picture_uri(shapes[0]["photo"]),
        "truth": packed_grid(shapes[0]["truth"], 0.5),
        "steps": {int(kept["step"]): packed_grid(kept["percent"] / 100, level) for kept in shapes},
    }
