"""Puts results into sentences."""

from typing import Any

from shapehd.evaluation.metrics.bootstrap import RESAMPLES, Estimate
from shapehd.evaluation.metrics.protocol import LOWER_IS_BETTER
from shapehd.evaluation.summary import Summary

_THRESHOLDS = {
    "validation": "thresholds tuned on validation shapes",
    "test sweep": "thresholds tuned on these very shapes, as in the official script",
    "given": "the threshold that was given",
}
_OUTCOMES = {"better": "better", "worse": "worse", "": "not clearly different"}


def protocol_note(row: dict[str, Any]) -> list[str]:
    """Return the sentences that say how a summary's row was scored."""
    protocol = row["protocol"]
    if protocol["name"] == "pix3d":
        allowed = "may" if protocol["comparable_with_published"] else "must not"
        sentences = [
            "Scored with the arithmetic of Pix3D's official script.",
            f"These metrics {allowed} be set beside published ones.",
        ]
    else:
        remedy = (
            "Only the official script's may" if "official" in row else "For that, add --official"
        )
        sentences = [
            "Unlike in Pix3D's official script, each shape is first rescaled to fill its grid.",
            f"These metrics must not be set beside published ones. {remedy}.",
        ]
    sentences.append(f"IoU is taken at {_THRESHOLDS[protocol['thresholds_from']]}.")
    if protocol["means_over"] == "shapes":
        sentences.append("Means are over each shape's views first.")
    if row["shapes"] > 1:
        sentences.append(
            f"After ± is half of a 95% interval, from {RESAMPLES:,} bootstrap samples of shapes."
        )
    if axes := row.get("axes"):
        sentences.append(
            f"Axes assumed (up,front): {axes['prediction']} for predictions (--prediction-axes), "
            f"and {axes['truth']} for the ground truth (--truth-axes)."
        )
    return sentences


def verdict(difference: Estimate, metric: str) -> str:
    """Return whether A minus B shows A to be `better` or `worse`, or "" if its interval has 0."""
    low, high = difference["intervals"][metric] or (0, 0)
    if low <= 0 <= high:
        return ""
    return "better" if (high < 0) == (metric in LOWER_IS_BETTER) else "worse"


def overall_verdict(rows: Summary) -> tuple[str, list[str]]:
    """Return a headline on the first of one input's `rows`, and a sentence for each rival."""
    if rows[0]["shapes"] < 2:
        return "one test shape is too few to judge the model by", []
    outcomes = {
        row["method"]: [verdict(row["difference"], metric) for metric in ("iou", "chamfer")]
        for row in rows[1:]
        if row["method"] not in ("oracle-neighbour", "truth")
    }
    against = {name: set(outcomes[name]) for name in ("mean-shape", "retrieval")}
    beaten = [name for name, seen in against.items() if seen - {""} == {"better"}]
    lost_to = [name for name, seen in against.items() if seen - {""} == {"worse"}]
    headline = "the model is not clearly better than the mean-shape and retrieval baselines"
    if lost_to:
        headline = f"the model is worse than a simple baseline: {' and '.join(lost_to)}"
    elif len(beaten) == 2:
        headline = "the model beats both baselines, mean-shape and retrieval"
    elif beaten:
        headline = f"the model beats {beaten[0]}, but not clearly {(against.keys() - beaten).pop()}"
    sentences = []
    for name, pair in outcomes.items():
        iou, chamfer = (_OUTCOMES[outcome] for outcome in pair)
        sentences.append(f"Against {name}, its IoU is {iou} and its Chamfer distance is {chamfer}.")
    return headline, sentences


def finetuning_note(chamfer_by_step: dict[int, float]) -> str:
    """Say what fine-tuning changed, given that it keeps the weights that validate best."""
    if not chamfer_by_step:
        return "This model has no record of fine-tuning."
    steps = sorted(chamfer_by_step)
    kept = min(steps, key=chamfer_by_step.__getitem__)
    before, after = chamfer_by_step[steps[0]], chamfer_by_step[kept]
    if kept == steps[0]:
        return (
            f"Fine-tuning changed nothing: no checkpoint in its {steps[-1]:,} steps beat the "
            f"validation Chamfer distance of {before:.4f}, so the earlier weights were kept."
        )
    return (
        f"Fine-tuning lowered the validation Chamfer distance from {before:.4f} to {after:.4f} "
        f"({1 - after / before:.1%}), at step {kept:,} of {steps[-1]:,}, whose weights were kept."
    )
