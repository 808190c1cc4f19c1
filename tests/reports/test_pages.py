import csv
import shutil

import pytest

from gcpl_med import Rule, evaluate, train
from gcpl_med.jobs.predict import predict_files

NAMES = {
    "dragon": "<b>&" + "Pneumonoultramicroscopicsilicovolcanoconiosiss",
    "fern": "=1+1",
    "triangle": "$a_{b$ 皮膚",
}


@pytest.fixture(scope="module")
def odd_run(shapes, tmp_path_factory):
    """Class and file names that look like markup or formulas. Two files are in the wrong class."""
    root = tmp_path_factory.mktemp("odd")
    for number, path in enumerate(sorted(shapes.glob("*/*"))):
        (folder := root / "data" / NAMES["fern" if number < 2 else path.parent.name]).mkdir(
            parents=True, exist_ok=True
        )
        shutil.copy(path, folder / f'"><i>{number}.png')
    run = train("custom", root / "run", data=root / "data", feature_size=84, views=2, folds=0)
    evaluate(run)
    files = sorted((root / "data").glob("*/*"))[::12]
    (broken := root / "broken.png").write_bytes(b"\x89PNG")
    rule = Rule(threshold={NAMES["dragon"]: 0.25})
    predict_files(run, [*files, broken], run.folder / "some.csv", rule, explain=True)
    return run


@pytest.mark.parametrize("name", ["report", "some-explained"])
@pytest.mark.parametrize("width", [1280, 360])
def test_pages_are_whole_fit_the_screen_and_keep_names_as_text(page, odd_run, name, width):
    asked, address = [], (odd_run.folder / name / "index.html").as_uri()
    page.on("request", lambda request: asked.append(request.url))
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(address)
    text = page.inner_text("body")
    assert [url for url in asked if not url.startswith("data:")] == [address]
    assert (
        page.evaluate("[...document.images].filter(i => i.naturalWidth).length")
        == page.locator("img").count()
        > 10
    )
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert all(words in text for words in [*NAMES.values(), '"><i>', "GCPL on image features"])
    assert text.count("features/discriminative") == (name == "report")
    assert ("own discriminative loss, which is not the paper's" in text) == (name == "report")
    assert page.locator("i").count() == 0
    assert text.count("not a medical device") == 1


@pytest.mark.parametrize(("media", "width"), [("screen", 360), ("print", 680)])  # A4's text
@pytest.mark.parametrize("name", ["report", "some-explained"])
def test_a_long_name_hides_no_part_of_a_page(page, odd_run, name, media, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(media=media)
    page.goto((odd_run.folder / name / "index.html").as_uri())
    hidden = "[...document.querySelectorAll('.scroll')].map(s => s.scrollWidth - s.clientWidth)"
    assert max(page.evaluate(hidden), default=0) == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_an_explanation_has_all_that_led_to_its_answer(page, odd_run):
    page.goto((odd_run.folder / "some-explained/index.html").as_uri())
    with (odd_run.folder / "some.csv").open(encoding="utf-8") as table:
        *rows, broken = csv.DictReader(table)
    assert all(broken[key] in page.inner_text("body") for key in ("path", "error"))
    for row, section in zip(rows, page.locator("section").all(), strict=True):
        text = section.inner_text()
        likeliest = sorted(float(row[f"p_{name}"]) for name in NAMES.values())[-1]
        shown = f"{float(row['confidence']):.1%}", f"{likeliest:.1%}", "its threshold of 0.25"
        assert all(words in text for words in (*shown, row["why_uncertain"]))
        assert ("Uncertain" in text) == (row["uncertain"] == "true")
        assert text.count(".png") == 5  # its own name, and those of four similar images
        widths = [image.bounding_box()["width"] for image in section.locator("img").all()]
        assert min(widths[:2]) > 450
        assert min(widths) > 220


def test_no_cell_is_a_formula(odd_run):
    with (odd_run.folder / "report/predictions.csv").open(encoding="utf-8") as table:
        cells = [cell for row in csv.reader(table) for cell in row]
    assert "'=1+1" in cells
    assert not any(cell.startswith("=") for cell in cells)
