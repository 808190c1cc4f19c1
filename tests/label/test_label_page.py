"""The page in Chromium."""

import pytest
from playwright.sync_api import expect

expect.set_options(timeout=120_000)
CLASSES = ["dragon", "fern", "triangle"]
ODD_CLASS = "H&E <other>"


def test_labelling_teaches_the_suggestions(page, start_server, shapes, truth, tmp_path):
    def shown():
        expect(page.locator("body")).to_have_attribute("aria-busy", "false")
        return page.locator("#name").inner_text()

    def press(key):
        image = shown()
        page.keyboard.press(key)
        shown()
        return image

    faults, asked = [], []
    page.on("pageerror", faults.append)
    page.on("console", lambda line: line.type == "error" and faults.append(line.text))
    page.on("request", lambda request: asked.append(request.url))
    suggestion = page.locator("#suggestion")

    with start_server(shapes, tmp_path, "--classes", ",".join(CLASSES)) as server:
        server.settle()
        page.goto(server.url)
        expect(suggestion).to_have_text("Which class is this?")
        assert page.inner_text("footer").count("not a medical device") == 1
        expect(page.locator("#method")).to_have_text("features/discriminative")

        skipped = press("s")
        assert shown() != skipped
        press("u")
        assert shown() == skipped

        given = [press(str(CLASSES.index(truth[shown()]) + 1)) for _ in range(9)]
        assert server.labels() == {image: truth[image] for image in given}
        server.settle()
        expect(page.locator("#activity")).to_have_text("Learned from 9 labels")
        expect(suggestion).to_contain_text("Suggested: ")
        expect(page.locator("#similar img")).to_have_count(4)

        # Another client renames the classes, and the suggestion for the same image follows.
        image = shown()
        before = server.call("GET", "/gcpl/card", params={"image": image})["probabilities"][0][0]
        expect(suggestion).to_have_text(f"Suggested: {before}")
        rotated = dict(zip(CLASSES, CLASSES[1:] + CLASSES[:1], strict=True))
        server.label({image: rotated[truth[image]] for image in given})
        expect(suggestion).to_have_text(f"Suggested: {rotated[before]}")
        server.label({image: truth[image] for image in given})
        expect(suggestion).to_have_text(f"Suggested: {before}")

        press("h")
        expect(page.locator("#legend")).to_contain_text(f"favours {before}")
        assert "/gcpl/heat" in page.locator("#picture").get_attribute("src")
        press("h")
        width = page.locator("#picture").bounding_box()["width"]
        press("+")
        assert page.locator("#picture").bounding_box()["width"] == pytest.approx(1.5 * width)

        page.wait_for_timeout(700)  # a suggestion that has just changed cannot be accepted
        assert press("Enter") == image
        assert server.labels()[image] == before
        expect(page.locator("#trials")).to_contain_text("beforehand")
        press("u")
        assert image not in server.labels()

        server.settle()
        press("g")
        cells = [cell.get_attribute("title") for cell in page.locator("#cells button").all()]
        assert len(cells) > 2
        page.locator("#cells button").first.click()
        press("Enter")
        assert {i: c for i, c in server.labels().items() if i not in given} == dict.fromkeys(
            cells[1:], "dragon"
        )
        press("u")
        assert server.labels().keys() == set(given)

        press("g")
        page.fill("#new-class", ODD_CLASS)
        press("Enter")
        expect(page.locator("#classes button").last).to_contain_text(ODD_CLASS)
        odd = press("4")
        assert server.labels()[odd] == ODD_CLASS
        expect(page.locator("#counts")).to_contain_text(f"{ODD_CLASS} 1")

        page.click("#open-export")
        page.click("#export-table")
        expect(page.locator("#command")).to_contain_text("gcpl-med train custom")
        assert faults == []
        assert all(url.startswith(f"{server.url}/") for url in asked)
