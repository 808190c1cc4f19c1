"""The page in Chromium."""

import shutil

import pytest
from PIL import Image
from playwright.sync_api import expect

expect.set_options(timeout=120_000)
CLASSES = ["dragon", "fern", "triangle"]
ODD_CLASS = "H&E <other>"
TALL, TALL_SIZE = "fern/tall.png", (1700, 2400)


class Person:
    """Somebody at a browser of their own."""

    def __init__(self, browser, server, name, **device):
        self.page = page = browser.new_page(**{"viewport": {"width": 1280, "height": 800}} | device)
        self.faults, self.asked = [], []
        page.set_default_timeout(120_000)
        page.on("pageerror", self.faults.append)
        page.on("request", lambda request: self.asked.append(request.url))
        page.on("dialog", lambda question: question.accept())
        page.goto(server.url)
        page.fill("#who", name)
        self.press("Enter")

    def __getitem__(self, selector):
        return self.page.locator(selector)

    def wait(self):
        expect(self["body"]).to_have_attribute("aria-busy", "false")

    def shown(self):
        self.wait()
        return self["#name"].text_content()

    def press(self, key):
        """Returns the image that the key was pressed on."""
        image = self.shown()
        self.page.keyboard.press(key)
        self.wait()
        return image

    def click(self, selector):
        self.wait()
        self[selector].first.click()
        self.wait()

    def choose(self, selector, value):
        self.wait()
        self[selector].first.select_option(value)
        self.wait()

    def cells(self, view="#cells"):
        self.wait()
        return self[f"{view} .thumb"].evaluate_all("cells => cells.map((cell) => cell.title)")

    def open_image(self, image):
        self.click("#show-review")
        self["#search"].fill(image)
        expect(self["#reviewed .thumb"]).to_have_count(1)
        self.click(f'#reviewed .thumb[title="{image}"]')


@pytest.fixture(scope="module")
def running(start_server, shapes, tmp_path_factory):
    images = shutil.copytree(shapes, tmp_path_factory.mktemp("page") / "images")
    Image.open(images / "fern/fern_00.png").rotate(30).resize(TALL_SIZE).save(images / TALL)
    (images / "broken.png").write_bytes(b"not a picture")
    with start_server(images, images.with_name("store"), "--classes", ",".join(CLASSES)) as server:
        yield server


@pytest.fixture
def server(running, truth):
    """With no labels, the first three classes, and no image held."""
    labels = running.labels()
    running.call("POST", "/gcpl/forget", json={"shown": dict.fromkeys([*truth, TALL]) | labels})
    for item in running.status()["classes"][len(CLASSES) :]:
        running.call("POST", "/gcpl/classes/remove", json={"name": item["name"]})
    running.settle()
    return running


@pytest.fixture
def taught(server, truth):
    server.label(labels := {image: truth[image] for image in list(truth)[::3]})
    server.settle()
    return labels


@pytest.fixture
def person(page, server):
    people = []

    def arrive(name="Ana", **device):
        people.append(Person(page.context.browser, server, name, **device))
        return people[-1]

    yield arrive
    for one in people:
        assert one.faults == []
        assert all(url.startswith(server.url) for url in one.asked)
        # An empty grid ends this page's holds.
        server.call("POST", "/gcpl/classes", json={"name": f"none {id(one)}"})
        query = {"label": f"none {id(one)}", "client": one.page.evaluate("sessionStorage.client")}
        server.call("POST", "/gcpl/grid", params=query)


def key_of(image):
    return str(CLASSES.index(image.partition("/")[0]) + 1)


def test_labelling_teaches_the_suggestions(person, server):
    ana = person()
    suggestion = ana["#suggestion"]
    expect(suggestion).to_have_text("Which class is this?")
    assert ana["footer"].inner_text().count("not a medical device") == 1
    expect(ana["#method"]).to_have_text("Model: GCPL on image features.")

    skipped = ana.press("s")
    assert ana.shown() != skipped
    ana.press("u")
    assert ana.shown() == skipped

    given = [ana.press(key_of(ana.shown())) for _ in range(9)]
    right = {image: image.partition("/")[0] for image in given}
    assert server.labels() == right
    server.settle()
    expect(ana["#activity"]).to_have_text("Learned from 9 labels")
    expect(ana["#similar img"]).to_have_count(4)

    # Another client swaps the classes, and the suggestion for the same image follows.
    image = ana.shown()
    before = server.call("GET", "/gcpl/card", params={"image": image})["probabilities"][0][0]
    expect(suggestion).to_have_text(f"Suggested: {before}")
    rotated = dict(zip(CLASSES, CLASSES[1:] + CLASSES[:1], strict=True))
    server.label({image: rotated[name] for image, name in right.items()})
    expect(suggestion).to_have_text(f"Suggested: {rotated[before]}")
    server.label(right)
    expect(suggestion).to_have_text(f"Suggested: {before}")

    ana.press("h")
    expect(ana["#legend"]).to_contain_text(f"favours {before}")
    assert "gcpl/heat" in ana["#picture"].get_attribute("src")
    ana.press("h")
    assert "gcpl/picture" in ana["#picture"].get_attribute("src")

    expect(ana["#accept"]).to_be_enabled()
    assert ana.press("Enter") == image
    assert server.labels()[image] == before
    expect(ana["#trials"]).to_contain_text("suggestions were right")
    ana.press("u")
    assert server.labels() == right

    ana.click("#open-notices")
    expect(ana["#notice-list"]).to_contain_text("Cannot read broken.png")


def test_two_browsers_never_undo_or_overwrite_each_other(person, server, taught):
    ana, ben = person("Ana"), person("Ben")
    assert ana.shown() != ben.shown()

    def ben_labels(image):
        ben.open_image(image)
        ben.press("3")

    def refused(image):
        expect(ana["#message"]).to_contain_text(f"{image} has been labelled triangle by Ben")
        assert server.labels()[image] == "triangle"

    skipped = ana.press("s")
    ben_labels(skipped)
    ana.press("u")
    refused(skipped)

    ana.click("#show-single")
    ben_labels(contested := ana.shown())
    ana.press("1")
    refused(contested)
    expect(ana["#suggestion"]).to_have_text("Labelled: triangle")
    expect(ana["#changes"]).to_contain_text("Ben")

    server.settle()
    ana.press("g")
    cells = ana.cells()
    ben.click("#show-grid")
    assert len(cells) > 2 and not {*cells} & {*ben.cells()}
    ben_labels(cells[0])
    before = server.labels()
    ana.press("Enter")
    refused(cells[0])
    assert server.labels() == before

    cells = ana.cells()
    ana.press("Enter")
    ben_labels(cells[0])
    before = server.labels()
    ana.press("u")
    refused(cells[0])
    assert server.labels() == before


def test_a_second_click_or_key_labels_nothing_unseen(person, server, taught):
    ana = person()
    image = ana.shown()
    ana["#classes button"].first.click()
    ana.wait()  # however slow the second click of a double click is
    ana["#classes button"].first.dispatch_event("click", {"detail": 2})
    ana.wait()
    assert server.labels().keys() - taught.keys() == {image}

    # The second key comes at the very moment when the next thing appears.
    again = """([id, key]) => {
        const node = document.getElementById(id), before = node.innerHTML;
        const press = new KeyboardEvent("keydown", {key, bubbles: true});
        new MutationObserver((_, observer) => {
            if (node.innerHTML === before) return;
            observer.disconnect();
            setTimeout(() => document.body.dispatchEvent(press));
        }).observe(node, {childList: true});
    }"""
    server.settle()
    ana.press("g")
    cells, before = ana.cells(), server.labels()
    posts = []
    ana.page.on("request", lambda request: "gcpl/labels?" in request.url and posts.append(request))
    ana.page.evaluate(again, ["cells", "Enter"])
    ana.press("Enter")
    assert (len(posts), server.labels().keys() - before.keys()) == (1, {*cells})

    ana.press("g")
    ana.page.evaluate(again, ["name", "1"])
    ana.press("1")
    assert len(posts) == 2


def test_wrong_images_in_a_grid_are_left_out_reclassed_or_enlarged(person, server, taught):
    ana = person()
    ana.press("g")
    left_out, other, enlarged, *rest = ana.cells()
    ana.click("#cells .thumb")
    ana.press("2")
    ana.press("1")
    expect(ana[f'#cells .thumb[title="{left_out}"]']).to_have_attribute("aria-pressed", "false")
    left_out, other, enlarged, *rest = ana.cells()

    ana.choose(f'select[aria-label="Class of {other}"]', "fern")
    ana.click(f'[aria-label="Enlarge {enlarged}"]')
    assert ana.press("3") == enlarged
    assert ana.cells() == [left_out, other, *rest]
    ana.press("Enter")
    given = taught | {enlarged: "triangle"}
    assert server.labels() == given | {other: "fern"} | dict.fromkeys(rest, "dragon")
    assert left_out not in ana.cells()
    ana.press("g")
    assert ana.shown() == left_out
    ana.press("u")
    assert server.labels() == given


def test_a_wrong_label_is_found_and_corrected_in_a_finished_folder(person, server, truth):
    wrong = "fern/fern_04.png"
    server.label(truth | {TALL: "fern"}, who="Ben")
    server.call("POST", "/gcpl/forget", json={"shown": {wrong: "fern"}})
    server.label({wrong: "triangle"}, who="Ana")
    server.settle()
    ana = person("Ana")
    expect(ana["#finished"]).to_be_visible()
    ana.page.reload()
    ana.press("b")
    assert ana.shown() == wrong

    ana.press("r")
    assert ana.cells("#reviewed")[0] == wrong
    ana.press("3")
    assert len(ana.cells("#reviewed")) == 13
    ana.choose("#reviewed select", "fern")
    assert server.labels()[wrong] == "fern"
    ana.choose("#reviewed select", "")
    assert wrong not in server.labels()
    ana.press("u")
    assert server.labels()[wrong] == "fern"

    ana.click("#review-classes >> text=All")
    ana.open_image(wrong)
    expect(ana["#changes"]).to_contain_text("triangle → fern · corrected · Ana")


def test_classes_are_edited_and_an_export_is_never_stale(person, server, taught):
    def names():
        return [item["name"] for item in server.status()["classes"]]

    ana = person()
    ana.click("#open-classes")
    for name in ("odd", "spare"):
        ana["#new-class"].fill(name)
        ana.press("Enter")
    ana['[aria-label="Name of odd"]'].fill("Fern")
    ana.press("Enter")
    expect(ana["#class-fault"]).to_contain_text("one spelling")
    ana['[aria-label="Name of odd"]'].fill(ODD_CLASS)
    ana.press("Enter")
    ana.click('[aria-label="Remove spare"]')
    expect(ana["#class-rows form"]).to_have_count(4)
    ana.click("#class-editor >> text=Close")
    odd = ana.press("4")
    assert (server.labels()[odd], names()) == (ODD_CLASS, [*CLASSES, ODD_CLASS])
    expect(ana["#counts"]).to_contain_text(f"{ODD_CLASS} 1")

    ana.click("#open-export")
    ana.click("#exports >> text=Labels")
    expect(ana["#commands"]).to_contain_text("gcpl-med train custom")
    ana.click("#exports >> text=Trained model")
    expect(ana["#commands"]).to_contain_text("gcpl-med predict")
    expect(ana["#exported"]).to_contain_text("Saved as")
    ana.click("#export >> text=Close")

    ana.click("#open-classes")
    ana.choose(f'[aria-label="Merge {ODD_CLASS} into"]', "fern")
    expect(ana["#class-rows form"]).to_have_count(3)
    assert server.labels()[odd] == "fern"
    ana.click("#class-editor >> text=Close")
    ana.click("#open-export")
    expect(ana["#exported"]).to_contain_text("Export again")
    expect(ana["#commands"]).to_be_empty()


def test_a_tall_image_and_twelve_classes_on_a_tablet(person, server, taught):
    for number in range(9):
        server.call("POST", "/gcpl/classes", json={"name": f"finding number {number}"})
    ana = person(viewport={"width": 768, "height": 1024}, has_touch=True, is_mobile=True)
    ana.open_image(TALL)
    picture, stage = ana["#picture"], ana["#stage"].bounding_box()
    assert stage["height"] > 0.55 * 1024
    for control in (ana["#accept"], ana["#classes button"].last):
        expect(control).to_be_in_viewport(ratio=1)

    def touch(*moments):
        session = ana.page.context.new_cdp_session(ana.page)
        kinds = ["touchStart", *["touchMove"] * (len(moments) - 1), "touchEnd"]
        for kind, fingers in zip(kinds, [*moments, []], strict=True):
            points = [{"id": at, "x": x, "y": y} for at, (x, y) in enumerate(fingers)]
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    assert picture.evaluate("picture => picture.naturalHeight") < TALL_SIZE[1]
    touch([(340, 300), (440, 300)], [(300, 300), (480, 300)], [(240, 300), (540, 300)])
    expect(picture).to_have_js_property("naturalHeight", TALL_SIZE[1])
    assert picture.bounding_box()["height"] == pytest.approx(3 * stage["height"], rel=0.01)

    for _ in range(3):
        touch([(20, 300)], [(400, 300)], [(760, 300)])
    box = picture.bounding_box()
    drawn_width = box["height"] * TALL_SIZE[0] / TALL_SIZE[1]
    assert box["x"] + (box["width"] - drawn_width) / 2 == pytest.approx(stage["x"], abs=2)

    ana["#brightness"].fill("1")
    expect(picture).to_have_css("filter", "brightness(2) contrast(1)")
    ana.click("#reset")
    assert picture.bounding_box() == pytest.approx(stage)
    ana.page.set_viewport_size({"width": 1024, "height": 768})
    expect(ana["#accept"]).to_be_in_viewport(ratio=1)
