"""Writes the page of a preference study (ShapeHD, section 5), and tallies its answers."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pydantic import AwareDatetime, BaseModel, ValidationError, model_validator

from shapehd.errors import ShapeHDError
from shapehd.evaluation.metrics.bootstrap import RESAMPLES
from shapehd.evaluation.report.html import packed_grid, picture_uri, write_page
from shapehd.evaluation.sampling import spread
from shapehd.files import check_format, find_files
from shapehd.progress import on_all_cores
from shapehd.seeds import fingerprint, random_for

if TYPE_CHECKING:  # A tally needs no torch.
    from shapehd.evaluation.benchmarks.benchmark import Benchmark, Example
    from shapehd.models.model import InputKind, Model

FORMAT_VERSION = 1
MOST_TRIALS = 1000


class _Answer(BaseModel):
    trial: int
    shape_id: str
    chosen: str
    left: str


class _Answers(BaseModel):
    format_version: int
    study: str
    participant: str
    models: tuple[str, str]
    answers: list[_Answer]
    saved_at: AwareDatetime | None = None

    @model_validator(mode="after")
    def _names_agree(self) -> "_Answers":
        if any(answer.chosen not in self.models for answer in self.answers):
            raise ValueError("an answer names neither model")
        return self


def write_study(
    path: Path,
    benchmark: "Benchmark",
    models: Mapping[str, "Model"],
    source: "InputKind",
    count: int,
) -> int:
    """Write the page, with as many different shapes as there are, and return the trial count."""
    if not 0 < count <= MOST_TRIALS:
        raise ShapeHDError(f"a study has 1 to {MOST_TRIALS} trials, not {count}")
    if source not in benchmark.inputs:
        raise ShapeHDError(f"{benchmark.name} has no {source} inputs")
    examples = benchmark.examples.sample(frac=1, random_state=0)
    each = -(-count // examples.shape_id.nunique())
    chosen = spread(examples.groupby("shape_id").head(each).sort_values("shape_id"), count)

    def trial(example: "Example") -> dict[str, Any]:
        shapes = [benchmark.predict(model, example, source, False) for model in models.values()]
        seen = shapes[0].sketch_pictures()["depth"] if shapes[0].photo is None else shapes[0].photo
        grids = [packed_grid(shape.occupancy, shape.surface_level) for shape in shapes]
        return {"shape_id": example["shape_id"], "input": picture_uri(seen), "grids": grids}

    trials = on_all_cores("study", trial, chosen.to_dict("records"), "trials")
    heading = {"format_version": FORMAT_VERSION, "study": fingerprint(trials, list(models))}
    write_page(path, "study.html", heading=heading | {"models": list(models)}, trials=trials)
    return len(trials)


def tally(paths: Sequence[Path]) -> dict[str, Any]:
    """Return how often the first model was preferred, with a 95% interval."""
    files = [
        path / name
        for path in paths
        for name in (find_files(path, (".json",)) if path.is_dir() else [""])
    ]
    # A browser numbers a second download "name (1).json", which breaks ties between old files.
    files.sort(key=lambda path: (len(path.name), path))
    saved = sorted(map(_read, files), key=lambda file: (file.saved_at, len(file.answers)))
    if len({answers.study for answers in saved}) > 1:
        raise ShapeHDError("these answers come from different studies: tally each apart")
    rows = [{"participant": s.participant, **dict(answer)} for s in saved for answer in s.answers]
    if not rows:
        raise ShapeHDError("there are no answers to tally")
    # Only a participant's newest answer to each trial counts.
    answers = pd.DataFrame(rows).drop_duplicates(["participant", "trial"], keep="last")
    answers["won"] = answers.chosen == saved[0].models[0]
    return {
        "models": list(saved[0].models),
        "share": float(answers.won.mean()),
        "interval": _interval(answers),
        "answers": len(answers),
        "participants": int(answers.participant.nunique()),
        "shapes": int(answers.shape_id.nunique()),
        "left_share": float((answers.chosen == answers.left).mean()),
    }


def _interval(answers: pd.DataFrame) -> list[float]:
    """Return Wilson's interval, at the answers' effective sample size.

    Answers are correlated by shape and by participant, so the bootstrap resamples both.
    """
    cells = answers.groupby(["shape_id", "participant"]).won
    wins, counts = (table.unstack(fill_value=0).to_numpy() for table in (cells.sum(), cells.size()))
    random = random_for("tally")
    shapes, people = (random.multinomial(n, np.full(n, 1 / n), RESAMPLES) for n in counts.shape)
    won, asked = (((shapes @ table) * people).sum(axis=1) for table in (wins, counts))
    share, variance = answers.won.mean(), np.var(won[asked > 0] / asked[asked > 0])
    effective = (
        min(share * (1 - share) / variance, len(answers)) if variance > 1e-12 else len(counts)
    )
    z2_over_n = 1.96**2 / effective
    margin = np.sqrt(z2_over_n * share * (1 - share) + z2_over_n**2 / 4)
    return [float((share + z2_over_n / 2 + sign * margin) / (1 + z2_over_n)) for sign in (-1, 1)]


def _read(path: Path) -> _Answers:
    try:
        answers = _Answers.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except (ValidationError, UnicodeError) as error:
        raise ShapeHDError(f"{path} holds no answers that a study's page saved") from error
    check_format(path, answers.format_version, FORMAT_VERSION)
    answers.saved_at = answers.saved_at or datetime.fromtimestamp(path.stat().st_mtime, UTC)
    return answers
