"""Each job of the page, in headless Chromium, on the demo's clips."""

import json
import shutil
from pathlib import Path

import av
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from reid_sparse.inference import Gallery
from reid_sparse.video import TrackingSettings, add_videos

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH")

PATIENCE_MILLISECONDS = 60_000  # other tests share the cores
PHONE = {"width": 360, "height": 740}
DROP = """async ([bytes, name]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE_MILLISECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def open_page(browser, serve):
    """Opens a gallery's page. No script may fail on it, and it may ask only its server."""
    context = browser.new_context()
    context.set_default_timeout(PATIENCE_MILLISECONDS)
    faults = []

    def open_page(gallery):
        server = serve(gallery)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.on("request", lambda sent: sent.url.startswith((server.url, "blob:")) or faults.append(sent.url))
        page.goto(server.url)
        page.server = server
        return page

    yield open_page
    context.close()
    assert not faults


@pytest.fixture
def page(open_page, gallery):
    return open_page(gallery)


def settle(page):
    page.wait_for_selector("#app:not([aria-busy=true])")


def click(page, name):
    page.get_by_role("link", name=name).or_(page.get_by_role("button", name=name)).last.click()
    settle(page)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        settle(page)


def keys_in(page, selector):
    return page.locator(f"{selector} [data-item]").evaluate_all("items => items.map(item => item.dataset.item)")


def keys_of(hits):
    return [hit.key for hit in hits]


def search_by(page, hit):
    page.click(f"#item-{hit.key}")
    settle(page)


def test_browsing_by_camera_and_zooming_from_a_night_to_a_minute(page, gallery):
    assert keys_in(page, ".cards") == keys_of(gallery.items())
    assert "2020-09-13 14:26:40 to 2020-09-14 00:27:04+02:00" in page.inner_text(".timeline h2")
    assert page.locator(".lanes .gap[opacity='1']").count() == 2
    while page.locator("[data-zoom]").count():
        page.locator("[data-zoom]").first.click(position={"x": 0, "y": 5})
        settle(page)
    assert "14:26:40 to 14:27:40" in page.inner_text(".timeline h2")
    assert keys_in(page, ".cards") == keys_of(gallery.items(camera="door"))
    press(page, "]")
    expect(page.locator(".empty")).to_contain_text("Zoom out")
    click(page, "Show all")
    page.get_by_role("link", name="hall", exact=True).click()
    settle(page)
    assert keys_in(page, ".cards") == keys_of(gallery.items(camera="hall"))
    click(page, "Camera and time")
    page.get_by_label("From").fill("2020-09-14T00:27:01")
    page.get_by_role("button", name="Show", exact=True).click()
    settle(page)
    assert keys_in(page, ".cards") == keys_of(gallery.items(after=1_600_036_021)) != []


def test_one_key_judges_a_lead_and_back_and_reload_keep_the_state(page, gallery):
    first = gallery.sighting("hall:3")
    page.focus(f"#item-{first.key}")
    press(page, "Enter")
    leads = keys_in(page, ".cards")
    assert leads == keys_of(gallery.search(sighting=first.key, top=24).hits)
    press(page, "j", "n")
    after_rejecting = keys_in(page, ".cards")
    press(page, "ArrowRight", "y")
    confirmed = [first.key, after_rejecting[1]]
    expected = keys_of(gallery.search(sighting=confirmed, rejected=leads[0], top=24).hits)
    assert keys_in(page, ".cards") == expected != [key for key in leads if key in expected]
    page.reload()
    assert (keys_in(page, ".cards"), keys_in(page, "ul.rejected")) == (expected, leads[:1])
    assert keys_in(page, ".route") == [key for key in keys_of(gallery.items()) if key in confirmed]
    assert page.locator(".lanes .stop").count() == 2
    page.go_back()
    expect(page.locator(".route li")).to_have_count(1)
    assert keys_in(page, ".cards") == after_rejecting


def test_a_key_does_nothing_until_the_next_lead_is_shown(page, gallery):
    search_by(page, gallery.sighting("hall:3"))
    press(page, "j")
    held = []
    page.route("**/?*", lambda route: held.append(route))
    page.keyboard.press("y")
    expect(page.locator("#status")).to_have_text("Loading…")
    page.keyboard.press("n")
    page.unroute_all()
    settle(page)
    assert (len(keys_in(page, ".route")), keys_in(page, "ul.rejected")) == (2, [])


def test_dropping_a_photo_and_picking_a_person_in_it(page, gallery, clips, tmp_path):
    someone = Image.open(clips / "someone.jpg")
    photo = Image.new("RGB", (640, 480), "white")
    photo.paste(someone, (320, 120))
    exif = Image.Exif()
    exif[0x0112] = 6  # as a phone stores it: on its side
    photo.rotate(90, expand=True).save(tmp_path / "photo.jpg", exif=exif, quality=100, subsampling=0)
    page.evaluate(DROP, [list((tmp_path / "photo.jpg").read_bytes()), "photo.jpg"])
    page.wait_for_selector("#picker[open]")
    canvas = page.locator("canvas").bounding_box()
    scale = canvas["width"] / 640
    page.mouse.move(canvas["x"] + 320 * scale, canvas["y"] + 120 * scale)
    page.mouse.down()
    page.mouse.move(canvas["x"] + (320 + someone.width) * scale, canvas["y"] + (120 + someone.height) * scale)
    page.mouse.up()
    click(page, "Search for this person")
    expect(page.locator("#photo-crop")).to_be_visible()
    leads = keys_in(page, ".cards")
    assert leads[0] == gallery.search(someone).hits[0].key
    assert page.evaluate("document.getElementById('photo-crop').naturalWidth") == pytest.approx(someone.width, abs=1)
    page.reload()
    assert keys_in(page, ".cards") == leads
    assert page.evaluate("localStorage.length + sessionStorage.length") == 0
    page.evaluate(DROP, [list(b"text"), "notes.txt"])
    expect(page.locator("#failure")).to_contain_text("Save it as JPEG or PNG")


def test_attributes_are_chosen_from_lists(page, gallery):
    click(page, "Search by attributes")
    page.get_by_label("backpack").select_option("yes")
    page.get_by_role("button", name="Search", exact=True).click()
    settle(page)
    assert keys_in(page, ".cards") == keys_of(gallery.search(attributes={"backpack": "yes"}, top=24).hits)


def test_a_clip_plays_through_its_parts(page, open_page, gallery, monkeypatch):
    hit = gallery.sighting("door:3")
    search_by(page, hit)
    press(page, "p")
    expect(page.locator("video")).to_have_js_property("videoWidth", 640)
    assert page.evaluate("document.querySelector('video').duration") == pytest.approx(hit.sighting.duration + 0.1)
    monkeypatch.setattr("reid_sparse.web.routes._CLIP_PART_SECONDS", 1)
    page = open_page(gallery)
    search_by(page, hit)
    press(page, "p")
    part_count = int(hit.sighting.duration) + 1
    expect(page.locator("#clip-note")).to_contain_text(f"Part {part_count} of {part_count}")
    with page.expect_response("**/clip/*?part=3"):
        page.get_by_label("Where to play from").select_option("from 0:03")


def test_exporting_and_erasing_ask_first_and_fit_a_phone(page, gallery, tmp_path):
    def assert_fits():
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]

    page.set_viewport_size(PHONE)
    assert_fits()
    search_by(page, gallery.sighting("door:3"))
    click(page, "Next lead")
    click(page, "Same person")
    confirmed = keys_in(page, ".route")
    assert_fits()
    click(page, "Export")
    expect(page.get_by_role("dialog")).to_contain_text("Export 2 confirmed sighting(s)?")
    assert not (tmp_path / "exports").exists()
    click(page, "Export the clips")
    assert_fits()
    folder = Path(page.inner_text("#export-folder"))
    manifest = json.loads((folder / "manifest.json").read_text())
    assert folder.parent == tmp_path / "exports" and manifest["others_hidden"] and len(manifest["clips"]) == 2
    with av.open(folder / manifest["clips"][0]["file"]) as container:
        assert container.streams.video[0].frames > 10
    click(page, "Close")
    for key in ("Escape", "Enter"):  # neither erases
        click(page, "Erase")
        expect(page.get_by_role("dialog")).to_contain_text("Erase 2 item(s) for good?")
        press(page, key)
        assert len(gallery) == 24 and "ask=" not in page.url
    click(page, "Erase")
    click(page, "Erase for good")
    expect(page.locator(".notice.done")).to_be_in_viewport()
    assert len(gallery) == 22 and not set(confirmed) & set(keys_of(gallery.items()))
    page.go_back()
    expect(page.locator(".notice")).to_contain_text("no longer in the index")
    assert not any(key in page.content() for key in confirmed)
    actions = [json.loads(line)["action"] for line in (gallery.folder / "audit.jsonl").read_text().splitlines()]
    assert actions == ["begin to export", "export", "erase sightings"]


def test_what_a_command_erases_leaves_an_open_page(page, gallery):
    search_by(page, gallery.sighting("door:3"))
    press(page, "j", "p")
    expect(page.locator("video")).to_be_visible()
    key = page.get_attribute(".selected", "data-item")
    Gallery(gallery.folder).erase_sightings(key)
    expect(page.locator(f"[data-item='{key}'], video")).to_have_count(0)
    expect(page.locator(".card")).to_have_count(22)


def test_names_stay_text_and_the_stills_work_with_no_recording(open_page, tiny_run, clips, tmp_path):
    name = "<img src=x onerror=alert(1)>\"'{{7*7}}"
    gallery = Gallery(tmp_path / name, tiny_run[1] / "model.safetensors", "cpu")
    page = open_page(gallery)
    expect(page.locator(".empty")).to_contain_text("search index")
    video = shutil.copy(clips / "door.mp4", tmp_path / f"{name}.mp4")
    add_videos(gallery, [video], TrackingSettings(tracks=clips / "door.txt"), camera=name)
    video.unlink()
    page.reload()
    search_by(page, next(gallery.items()))
    assert name in page.inner_text(".selected h2") and page.inner_text("h1") == name
    assert page.locator("[onerror]").count() == page.locator("#play").count() == 0
    expect(page.locator(".selected .notice")).to_contain_text("The file is gone")
    assert page.locator(".stills img").evaluate_all("stills => stills.map(still => still.naturalWidth)")[0] == 64
    click(page, "Export")
    click(page, "Export the clips")
    expect(page.locator("#failure")).to_contain_text(f"{name}.mp4 is gone")


def test_a_server_that_has_stopped_is_noticed(page):
    page.server.stop()
    expect(page.locator("#failure")).to_contain_text("Start it again")
