"""End-to-end tests of the console in Chromium, against a daemon on the simulator."""

import pytest

from tests.support.browser import shorten_page_delays
from tests.support.client_process import SLOW_SIMULATOR_ARGUMENTS, run_client_process
from tests.support.daemon_process import wait_until

PROFILE_NAME_WITH_MARKUP = '<img src=x onerror="alert(1)"> Zoë'
GUIDANCE_BY_HEAD_POSITION_MM = {
    (0, 40, 650): "Position OK",
    (-130, 40, 650): "Move right",  # inside the head box, but at the edge of the frame
    (0, 130, 650): "Sit lower",
    (0, -40, 380): "Move back",
    (0, 130, 920): "Move closer",
}
GET_GUIDANCE_SCRIPT = 'async (args) => (await import("./head-position-panel.js")).getHeadGuidance(...args).text'
HAS_GREEN_PIXEL_SCRIPT = """(canvasId) => {
  const canvas = document.getElementById(canvasId);
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  return data.some((red, index) => index % 4 === 0 && data[index + 1] > red + 80);
}"""
RECORD_BACKGROUNDS_SCRIPT = """() => {
  window.backgrounds = new Set();
  const recordBackground = () => backgrounds.add(document.getElementById("overlay").className);
  setInterval(() => document.getElementById("target") && recordBackground(), 50);
}"""
# Makes the simulated subject look at a wrong point instead of target 1.
MISDIRECT_SECOND_TARGET_SCRIPT = """() => {
  const originalSend = WebSocket.prototype.send;
  let targetCount = 0;
  WebSocket.prototype.send = function (body) {
    const request = JSON.parse(body);
    if (request.method === "simulator.look_at" && ++targetCount === 2) request.params.point_mm = [200, 100, 0];
    originalSend.call(this, JSON.stringify(request));
  };
}"""


@pytest.fixture
def daemon(start_daemon):
    daemon = start_daemon(*SLOW_SIMULATOR_ARGUMENTS)
    daemon.call("status")
    return daemon


@pytest.fixture
def page(daemon, browser_page):
    with run_client_process(daemon, "console") as read_url:
        shorten_page_delays(browser_page)
        browser_page.goto(read_url())
        browser_page.get_by_text("Tracking", exact=True).wait_for()
        yield browser_page


def click_dialog_button(page, name):
    page.locator("#overlay").get_by_role("button", name=name).click()


def start_calibration(page):
    page.get_by_role("button", name="Calibrate").click()
    click_dialog_button(page, "Start")


def test_console_calibrates_redoes_failed_target_saves_profile_and_validates(daemon, page):
    page.select_option("#layout-select", "quick")
    page.evaluate(RECORD_BACKGROUNDS_SCRIPT)
    page.evaluate(MISDIRECT_SECOND_TARGET_SCRIPT)
    start_calibration(page)
    page.get_by_text("Target 1: ").wait_for()
    assert page.evaluate("[...backgrounds].sort()") == ["bright", "dark"]
    assert page.evaluate("Boolean(document.fullscreenElement)")

    click_dialog_button(page, "Redo")
    page.get_by_text("Target 1: ").wait_for(state="hidden")  # the first result's title can also be "Calibrated"
    page.get_by_text("Calibrated, with").wait_for()
    assert page.get_by_text("Target 1: ").count() == 0
    assert daemon.call("status")["calibration"]["calibrated"]

    page.locator("#overlay").get_by_placeholder("Profile name").fill(PROFILE_NAME_WITH_MARKUP)
    click_dialog_button(page, "Save")
    page.get_by_text(f"Saved as “{PROFILE_NAME_WITH_MARKUP}”").wait_for()
    assert daemon.call("profile.list") == {"profiles": [PROFILE_NAME_WITH_MARKUP], "in_use": PROFILE_NAME_WITH_MARKUP}

    click_dialog_button(page, "Validate")
    accuracy_text = page.locator(".metrics strong").first.inner_text()
    assert 0 < float(accuracy_text.rstrip("°")) < 1.5
    click_dialog_button(page, "Done")
    page.locator("#calibration-summary").get_by_text(f"Profile “{PROFILE_NAME_WITH_MARKUP}”").wait_for()
    assert page.locator("img").count() == 0


def test_console_shows_preview_controls_illumination_and_recovers_from_daemon_restart(daemon, page, start_daemon):
    canvas_ids = ("frame-canvas", "left-eye-canvas", "right-eye-canvas")
    wait_until(lambda: all(page.evaluate(HAS_GREEN_PIXEL_SCRIPT, canvas_id) for canvas_id in canvas_ids))
    page.get_by_text("cm from the camera").wait_for()
    rig = daemon.call("rig")
    for position_mm, expected_guidance in GUIDANCE_BY_HEAD_POSITION_MM.items():
        sample = {"head": {"position_mm": list(position_mm)}}
        assert page.evaluate(GET_GUIDANCE_SCRIPT, [rig, sample]) == expected_guidance

    page.get_by_label("LED power", exact=True).fill("0.5")
    wait_until(lambda: daemon.call("status")["leds"]["power"] == 0.5)
    page.get_by_label("Exposure", exact=True).press("End")
    wait_until(lambda: daemon.call("status")["leds"]["exposure_s"] == pytest.approx(0.008))
    auto_checkbox = page.get_by_label("Automatic Exposure")  # it is unchecked only when the next status arrives
    wait_until(lambda: auto_checkbox.evaluate("checkbox => !checkbox.checked && (checkbox.click(), true)"))
    wait_until(lambda: daemon.call("status")["leds"]["exposure_s"] < 0.007)

    page.get_by_label("Preview").uncheck()
    wait_until(lambda: not daemon.call("status")["watched"])

    start_calibration(page)
    wait_until(lambda: daemon.call("status")["calibration"]["state"] == "collecting")
    page.keyboard.press("Escape")
    wait_until(lambda: daemon.call("status")["calibration"]["state"] == "idle")

    daemon.stop()
    page.get_by_text("No messages from the daemon").wait_for()
    start_daemon(*SLOW_SIMULATOR_ARGUMENTS)
    page.get_by_text("Tracking", exact=True).wait_for()


def test_console_calibrates_driver_on_physical_targets(start_daemon, browser_page):
    daemon = start_daemon(*SLOW_SIMULATOR_ARGUMENTS, "--scene", "cabin")
    daemon.call("status")
    with run_client_process(daemon, "console") as read_url:
        browser_page.goto(read_url())
        browser_page.get_by_label("Keep after the subject leaves").check()
        start_calibration(browser_page)
        for prompt in ("the camera lens", "the centre of “cluster”", "the centre of “centre_screen”"):
            browser_page.get_by_text(f"Next: {prompt}").wait_for()
            browser_page.keyboard.press("Space")
        browser_page.get_by_role("button", name="Restart").wait_for()
        assert daemon.call("status")["calibration"]["pinned"], browser_page.locator(".dialog").inner_text()
