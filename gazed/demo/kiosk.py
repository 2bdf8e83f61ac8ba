"""The kiosk demo: measure the gaze error before and after a calibration, using only the daemon's public API."""

from gazed.client import Client
from gazed.demo.comparison import GazeComparison, GazeErrorStatistics, iterate_comparisons
from gazed.demo.kiosk_view import KioskView
from gazed.errors import GazedError
from gazed.rig import Surface

UNCALIBRATED_DURATION_S = 2.0
TARGET_FRACTIONS = [(x, y) for y in (0.1, 0.5, 0.9) for x in (0.1, 0.5, 0.9)]
STATUS_POLL_INTERVAL_S = 0.15
MAX_TARGET_DURATION_S = 6.0


class KioskDemo:
    def __init__(self, client: Client, screen: Surface, view: KioskView) -> None:
        self._client = client
        self._screen = screen
        self._view = view
        self._comparisons = iterate_comparisons(client)
        self._uncalibrated_statistics = GazeErrorStatistics()
        self._calibrated_statistics = GazeErrorStatistics()

    def run(self, duration_s: float) -> None:
        """Measure the uncalibrated error, calibrate, and then measure the calibrated error for `duration_s`."""
        self._view.show_status("Tracking an uncalibrated simulated subject with the default eye model")
        self._process_frames(UNCALIBRATED_DURATION_S, self._uncalibrated_statistics)
        self._run_calibration()
        while not self._process_next_frame(None).sample.calibrated:  # samples that were queued during the fit
            pass
        self._process_frames(duration_s, self._calibrated_statistics)

    def format_summary(self) -> str:
        """Return the uncalibrated and calibrated error statistics, or an empty string if the demo was interrupted
        before any calibrated frame.
        """
        if not self._calibrated_statistics.errors_deg:
            return ""
        return f"Uncalibrated: {self._uncalibrated_statistics}\nCalibrated:   {self._calibrated_statistics}"

    def _run_calibration(self) -> None:
        client = self._client
        client.call("calibration.start")
        for target_number, screen_fraction in enumerate(TARGET_FRACTIONS, 1):
            self._view.show_status(
                f"Calibrating through the control socket: target {target_number} of {len(TARGET_FRACTIONS)}"
            )
            client.call("calibration.target", fraction=screen_fraction)
            client.call("simulator.look_at", point_mm=self._screen.point_mm(*screen_fraction))
            for _ in range(round(MAX_TARGET_DURATION_S / STATUS_POLL_INTERVAL_S)):
                self._process_frames(STATUS_POLL_INTERVAL_S, None)
                if client.call("status")["calibration"]["target_steady"]:
                    break
        report = client.call("calibration.finish", pin=True)
        if not report["accepted"]:
            raise GazedError(f"the calibration failed: {report['problem']}")
        client.call("simulator.look_at")
        self._view.show_status(f"Calibrated with a mean error of {report['error_deg']:.2f}°. Tracking free viewing")

    def _process_frames(self, duration_s: float, statistics: GazeErrorStatistics | None) -> None:
        end_s = self._process_next_frame(statistics).sample.time_s + duration_s
        while self._process_next_frame(statistics).sample.time_s < end_s:
            pass

    def _process_next_frame(self, statistics: GazeErrorStatistics | None) -> GazeComparison:
        comparison = next(self._comparisons)
        if statistics:
            statistics.add_comparison(comparison)
        self._view.show_comparison(comparison, statistics)
        return comparison
