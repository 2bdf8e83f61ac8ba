"""The HTTP server and the browser page of `gazed-tools adapt review`."""

import http.client
import json
import subprocess
from urllib.parse import urlsplit

import pytest

from firmware_tools.adaptation.dataset import load_crops
from firmware_tools.adaptation.labelling import propose_labels
from gazed.eyes.classic.extractor import ClassicEyeExtractor
from tests.install.tools import GAZED_TOOLS_COMMAND
from tests.support.browser import open_page

CLOSED_LABEL_JSON = json.dumps({"state": "closed"})


@pytest.fixture
def server_url(dataset_directory):
    propose_labels(ClassicEyeExtractor("rule"), "rule", load_crops(dataset_directory)[:-1])
    with subprocess.Popen(
        [*GAZED_TOOLS_COMMAND, "adapt", "review", dataset_directory], stdout=subprocess.PIPE, text=True
    ) as process:
        yield urlsplit(process.stdout.readline().removeprefix("Open ").strip())
        process.terminate()
    assert process.returncode == 0


def send_request(server_url, path, request_body=None, token=None, **headers):
    connection = http.client.HTTPConnection(server_url.netloc)
    headers = {"Origin": f"http://{server_url.netloc}"} | headers
    headers = {name: value for name, value in headers.items() if value}
    connection.request(
        "PUT" if request_body else "GET", (f"/{token}/" if token else server_url.path) + path, request_body, headers
    )
    status_code = connection.getresponse().status
    connection.close()
    return status_code


def test_server_rejects_invalid_token_host_or_origin(server_url, dataset_directory):
    assert server_url.hostname == "127.0.0.1"
    assert send_request(server_url, "crops/0/image") == 200
    for invalid_credentials in (
        {"token": "guess"},
        {"Host": "other.example", "Origin": "http://other.example"},
        {"Origin": "null"},
    ):
        assert send_request(server_url, "crops/0/image", **invalid_credentials) == 403
        assert send_request(server_url, "crops/0/label", CLOSED_LABEL_JSON, **invalid_credentials) == 403
    assert send_request(server_url, "crops/0/label", CLOSED_LABEL_JSON, Origin=None) == 403
    assert load_crops(dataset_directory)[0].record.labelled_by == "model"
    assert send_request(server_url, "crops/0/label", CLOSED_LABEL_JSON) == 200
    assert load_crops(dataset_directory)[0].record.labelled_by == "person"


def test_server_rejects_malformed_requests_without_modifying_labels(server_url, dataset_directory):
    initial_crops = load_crops(dataset_directory)
    for path in ("../review.py", "crops/6/image", "crops/-1/image"):
        assert send_request(server_url, path) == 404
    for request_body in ("{", b'"\xff"', '{"state": "shut"}', '{"state": "closed", "glints": [[1, 2]]}', "[" * 4000):
        assert send_request(server_url, "crops/0/label", request_body) == 400
    assert send_request(server_url, "crops/0/label", " " * 5000) == 413
    assert load_crops(dataset_directory) == initial_crops


@pytest.fixture
def page(server_url):
    with open_page() as page:
        page.goto(server_url.geturl())
        page.get_by_text("Zoë · 00001").wait_for()
        yield page


def test_page_saves_mouse_and_keyboard_edits(page, dataset_directory):
    canvas_box = page.locator("canvas").bounding_box()
    scale = min(canvas_box["width"], canvas_box["height"]) / (34 * 4)

    def to_page_coordinates(x, y):
        return canvas_box["x"] + canvas_box["width"] / 2 + (x - 80) * scale, canvas_box["y"] + canvas_box[
            "height"
        ] / 2 + (y - 80) * scale

    def drag_mouse(start_point, end_point):
        page.mouse.move(*to_page_coordinates(*start_point))
        page.mouse.down()
        page.mouse.move(*to_page_coordinates(*end_point), steps=3)
        page.mouse.up()

    def press_key(key, expected_text):
        page.keyboard.press(key)
        page.get_by_text(expected_text).wait_for()

    drag_mouse((80, 80), (83, 78))
    page.mouse.click(*to_page_coordinates(75, 93), button="right")
    page.mouse.click(*to_page_coordinates(60, 70))
    page.keyboard.down("Shift")
    drag_mouse((80, 58), (80, 102))
    page.keyboard.up("Shift")
    press_key("Enter", "Zoë · 00002")
    page.keyboard.press("c")
    press_key("Enter", "ann · 00001")
    page.keyboard.press("u")
    page.keyboard.press("z")
    press_key("Enter", "ann · 00002")
    press_key("d", "bo · 00001")
    press_key("Enter", "No label yet")
    drag_mouse((70, 75), (76, 75))
    press_key("Enter", "All crops are reviewed")

    moved_record, closed_record, undone_record, discarded_record, accepted_record, drawn_record = (
        crop.record for crop in load_crops(dataset_directory)
    )
    assert (moved_record.label.pupil.x, moved_record.label.pupil.y) == pytest.approx((83, 78), abs=0.3)
    assert sorted(moved_record.label.glints) == [
        pytest.approx(position_px, abs=0.3) for position_px in ((60, 70), (85, 93))
    ]
    assert moved_record.opening_mm == pytest.approx(11, abs=0.2)
    assert (closed_record.label.state, closed_record.label.pupil) == ("closed", None)
    assert undone_record.label == accepted_record.label and accepted_record.labelled_by == "person"
    assert discarded_record.usable_label is None
    assert (drawn_record.label.state, drawn_record.label.pupil.major_px) == ("open", pytest.approx(12, abs=0.6))
