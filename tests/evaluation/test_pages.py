"""The report and the preference study, in a real browser."""

import base64
import io
import json
import os
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import block, shapehd_cli
from PIL import Image

from shapehd.errors import ShapeHDError
from shapehd.evaluation.baselines import BASELINES, RetrievalIndex
from shapehd.evaluation.benchmarks.published import Published
from shapehd.evaluation.benchmarks.renders import rendered
from shapehd.evaluation.report.activations import saliency_overlay
from shapehd.evaluation.report.page import ranked_cases, write_report
from shapehd.evaluation.report.study import tally, write_study
from shapehd.evaluation.report.tables import text_tables
from shapehd.evaluation.scoring import run_benchmark
from shapehd.evaluation.sweeps import Method
from shapehd.models.storage.catalogue import weights_folder

ODD = """</script><img src=x onerror="alert(1)"> {{ 7 * 7 }} $x^ été & 'à'"""
PAINTED = """canvas => canvas.getContext("2d").getImageData(0, 0, 440, 440).data
    .filter((value, at) => at % 4 == 3 && value).length"""


@pytest.fixture
def odd(data):
    """The test and validation shapes, under names that are full of markup."""
    plain = rendered(data, pd.concat([data.examples(split, 2) for split in ("test", "val")]))
    names = plain.examples.shape_id + ODD
    return replace(
        plain,
        examples=plain.examples.assign(shape_id=names, category=names),
        truth=lambda name: plain.truth(name.removesuffix(ODD)),
        predict=lambda model, example, *rest: plain.predict(
            model, example | {"shape_id": example["shape_id"].removesuffix(ODD)}, *rest
        ),
    )


class ForAnyModel(Published):
    def is_comparable(self, model, data):
        return True


@pytest.fixture
def report(page, odd, project, data, model, tmp_path):
    """Open a report that compares two models, and return its results."""
    methods = {"shapehd": Method(model), ODD: Method(model)}
    paper = ForAnyModel(odd.examples.category.iloc[0], "table 9", {"chamfer": 0.987})
    index = RetrievalIndex(data, False, tmp_path)
    results = run_benchmark(replace(odd, name="odd", published=[paper]), methods, index, 2)
    write_report(tmp_path, results, data, weights_folder(project / "workspace"), [f"Note {ODD}"])
    page.goto((tmp_path / "report.html").as_uri())
    return results


def test_the_report_explains_itself_and_fits_a_phone(page, report, tmp_path):
    assert page.inner_text(".notice") == f"Note {ODD}"
    assert [text[:12] for text in page.locator(".verdicts b").all_inner_texts()] == [
        "From an imag",
        "From a depth",
    ]
    assert {"IoU", "Chamfer", "EMD", "F-score", *BASELINES} < {
        *page.locator("dt").all_inner_texts()
    }
    assert page.locator(".charts figcaption").count() == len(list(tmp_path.glob("*.pdf"))) == 9
    assert (tmp_path / "iou-image.pdf").read_bytes().startswith(b"%PDF")
    assert pd.read_csv(tmp_path / "scores.csv").iou[0] == pytest.approx(report.summary[0]["iou"])
    published = page.locator("tr", has_text="table 9; trained on ShapeNet")
    assert "0.987" in published.inner_text() and "0.987" in text_tables(report.summary)

    page.set_viewport_size({"width": 360, "height": 640})
    overflows = "parts => parts.filter(part => part.scrollWidth > part.clientWidth).length"
    assert page.locator("html, .wide").evaluate_all(overflows) == 0
    page.get_by_text("Worst cases").nth(1).click()
    assert abs(page.locator("#depth-worst").bounding_box()["y"]) < 2


def test_every_shape_prints_without_being_scrolled_to(page, report):
    page.emulate_media(media="print")
    stills = page.locator(".shape img:visible")
    assert stills.count() == page.locator("canvas").count() > 20
    assert not page.locator("canvas:visible").count()
    for uri in stills.evaluate_all("images => images.map(image => image.src)"):
        still = Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2])))
        assert (np.asarray(still).min(axis=2) < 230).mean() > 0.02


def test_the_report_shows_names_as_text_and_its_shapes_turn(page, report):
    assert page.locator("th", has_text=ODD).count() > 8 and not page.locator("img[src=x]").count()
    assert f"{report.summary[0]['iou']:.3f}" in page.locator("tr.ours").first.inner_text()
    assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
    assert (
        page.locator(".course canvas").count() == 3 and page.locator(".units figure").count() == 8
    )

    prediction, truth = page.locator(".case").first.locator("canvas").all()
    page.locator(".case").first.scroll_into_view_if_needed()
    page.wait_for_selector(".case canvas[width]")
    before = truth.evaluate(PAINTED)
    prediction.drag_to(
        prediction, source_position={"x": 20, "y": 99}, target_position={"x": 90, "y": 60}
    )
    assert 5000 < before != truth.evaluate(PAINTED)


def test_cases_are_ranked_and_one_bad_shape_does_not_fill_the_worst():
    samples = pd.DataFrame({"shape_id": [*"abcdefg", *"zzzz"], "chamfer": range(11)})
    ranked = {rank: "".join(rows.shape_id) for rank, rows in ranked_cases(samples[::-1]).items()}
    assert ranked == {"Best": "abc", "Median": "efg", "Worst": "zgfedc"}


def test_a_units_picture_is_bright_where_its_influence_is():
    influence = np.zeros((64, 64))
    influence[10:14, 40:44] = 1
    lit = saliency_overlay(np.full((64, 64, 3), 200), influence)
    assert lit[12, 42, 0] == 200 and lit[42, 12, 0] == 70


@pytest.fixture
def study(page, odd, data, model, tmp_path):
    """Open a study of four trials, each between a cube and a rod."""
    shape = model.predict(data.view("jig/0.OBJ", 0), "image")
    grids = {ODD: block(*[(30, 90)] * 3), "rod": block((30, 34), (10, 120), (30, 34))}
    cubes = replace(odd, predict=lambda grid, *_: replace(shape, occupancy=grid))
    assert write_study(tmp_path / "study.html", cubes, grids, "image", 4) == 4
    page.goto((tmp_path / "study.html").as_uri())
    return page


def answer(page, number, side):
    page.get_by_text(f"{number} of 4").wait_for()
    page.click(side)


def saved_sides(page):
    with page.expect_download() as download:
        page.click("#save")
    answers = json.loads(download.value.path().read_text())["answers"]
    return "".join("L" if each["chosen"] == each["left"] else "R" for each in answers)


def test_a_double_click_answers_one_trial(study):
    study.dblclick("#left", delay=120)
    answer(study, 2, "#right")
    assert saved_sides(study) == "LR"


def test_going_back_changes_one_answer_and_keeps_those_that_it_passes(study):
    for number in (1, 2, 3):
        answer(study, number, "#left")
    for number in (4, 3, 2):
        answer(study, number, "#back")
    answer(study, 1, "#right")
    assert saved_sides(study) == "RLL"
    for number in (2, 3):
        answer(study, number, "#forward")
    answer(study, 4, "#right")
    assert saved_sides(study) == "RLLR"


def test_a_second_tab_adds_to_the_answers_of_the_first(study):
    with study.expect_popup() as opened:
        study.evaluate("open(location.href)")
    opened.value.get_by_text("1 of 4").wait_for()
    for number in (1, 2):
        answer(study, number, "#left")
    answer(opened.value, 3, "#right")
    study.get_by_text("4 of 4").wait_for()
    assert saved_sides(study) == "LLR"


@pytest.mark.parametrize("width", [320, 600, 900, 1400])
def test_both_shapes_and_their_buttons_are_in_view_together(study, width):
    study.set_viewport_size({"width": width, "height": 640})
    left, right, button = map(study.locator, ("canvas >> nth=0", "canvas >> nth=1", "#right"))
    left, right, button = (part.bounding_box() for part in (left, right, button))
    assert left["y"] == right["y"] and right["x"] + right["width"] <= width
    assert left["width"] > 130 and button["y"] + button["height"] <= 640


def test_a_study_records_the_shape_that_was_clicked_on_either_side(study, page, tmp_path):
    for number in range(1, 5):
        # Chromium stores in the background, so a reload within milliseconds can outrun it.
        page.get_by_text(f"{number} of 4").wait_for()
        page.locator("#left:enabled").wait_for()
        for _ in range(5):
            page.wait_for_timeout(300)
            page.reload()
            if (shown := page.get_by_text(" of 4").inner_text()) == f"{number} of 4":
                break
        assert shown == f"{number} of 4"
        left, right = (canvas.evaluate(PAINTED) for canvas in page.locator("canvas").all())
        assert "rod" not in page.inner_text("body")
        page.click("#left" if (left > right) == (number > 1) else "#right")  # The rod, then cubes.
    with page.expect_download() as download:
        page.click("#save")
    for name in ("once", "again"):
        download.value.save_as(tmp_path / f"answers/{name}.json")
    found = json.loads(shapehd_cli("tally", "answers", "--json", cwd=tmp_path).stdout)
    assert (found["models"], found["share"], found["answers"]) == ([ODD, "rod"], 0.75, 4)
    answers = json.loads((tmp_path / "answers/once.json").read_text())["answers"]
    assert sorted(each["left"] for each in answers) == [ODD, ODD, "rod", "rod"]


def test_the_study_command_compares_two_models(project, tmp_path):
    place = project / "workspace"
    words = ["study", f"one={place}", "models:/shapehd/1", "-w", place, "--depth", "--trials", 2]
    assert shapehd_cli(*words, cwd=tmp_path).stdout.startswith("2 trials in study.html")
    assert '["one", "models:/shapehd/1"]' in (tmp_path / "study.html").read_text()


def test_the_tallys_interval_is_wilsons_and_does_not_narrow_on_repeats(tmp_path):
    def save(person, study="s"):
        answers = [
            {"trial": n, "shape_id": str(n), "chosen": "ab"[n >= 30], "left": "a"}
            for n in range(40)
        ]
        heading = {"format_version": 1, "study": study, "models": ["a", "b"]}
        (tmp_path / f"{person}.json").write_text(
            json.dumps(heading | {"participant": str(person), "answers": answers})
        )

    for person in range(10):
        save(person)
        assert tally([tmp_path])["interval"] == pytest.approx([0.598, 0.858], abs=0.01)
    save(11, study="another")
    with pytest.raises(ShapeHDError, match="different studies"):
        tally([tmp_path])


@pytest.mark.parametrize("stamped", [True, False])
@pytest.mark.parametrize("names", ["xy", "yx"])
def test_a_participants_newest_answers_count_in_any_file_order(tmp_path, names, stamped):
    # The newer file is the shorter. Stamps must overrule the files' own dates.
    for name, day, chosen in zip(names, (1, 2), ("aaaa", "bbb"), strict=True):
        answers = [
            {"trial": n, "shape_id": str(n), "chosen": c, "left": "a"} for n, c in enumerate(chosen)
        ]
        saved = {"format_version": 1, "study": "s", "models": ["a", "b"], "participant": "p"}
        saved |= {"saved_at": f"2025-01-0{day}T00:00:00Z"} if stamped else {}
        (tmp_path / f"{name}.json").write_text(json.dumps(saved | {"answers": answers}))
        os.utime(tmp_path / f"{name}.json", (0, 100 - day if stamped else day))
    assert tally([tmp_path / "x.json", tmp_path / "y.json"])["share"] == 0.25
