"""The console's driver panel in Chromium, against a daemon on the simulator."""

from tests.support.client_process import SLOW_SIMULATOR_ARGUMENTS, run_client_process
from tests.support.daemon_process import wait_until


def test_driver_panel_appears_with_profile_and_shows_alert(start_daemon, browser_page):
    daemon = start_daemon(*SLOW_SIMULATOR_ARGUMENTS)
    daemon.call("simulator.look_at", point_mm=[0, 0, 0])
    with run_client_process(daemon, "console") as read_url:
        browser_page.goto(read_url())
        browser_page.get_by_text("Tracking", exact=True).wait_for()
        panel = browser_page.locator("#driver-panel")
        assert panel.is_hidden()
        daemon.call("driver.use", name="attend")
        panel.get_by_text("learning the road").wait_for()
        assert "missing" in panel.inner_text()
        wait_until(lambda: daemon.call("driver.turn_signal", side="off")["road_deg"][1] < 54.5)  # 1.5 s of learning
        daemon.call("simulator.look_at", point_mm=[0, -400, 0])
        panel.get_by_text(": attend").wait_for()
