"""Start and end alerts by applying the rules of a driver profile to the driver metrics and the vehicle speed."""

import math

from gazed.attention.driver.drowsiness import DrowsinessEstimator
from gazed.attention.driver.forward import split_angles_deg
from gazed.attention.driver.metrics import ConditionTimer, DistractionMetrics, DrowsinessMetrics
from gazed.attention.driver.phone import PhoneUseDetector
from gazed.attention.driver.severity import RECURRENCE_WINDOW_S, ActiveAlert
from gazed.attention.driver.state_estimator import CAMERA_FAULTS, DriverObservation, DriverStateEstimator
from gazed.attention.driver.vehicle import VehicleSignals
from gazed.attention.driver.yawn import YawnDetector
from gazed.attention.settings import DriverProfile
from gazed.messages import Sample
from gazed.protocol.events import SEVERITIES, Alert, AlertRule, DegradedCause, DriverState, Event, EventPhase

DISTRACTION_RULES: frozenset[AlertRule] = frozenset(("long_distraction", "accumulated_distraction", "addw", "attend"))
PERCLOS_HYSTERESIS_RATIO = 0.8  # the alert ends below this fraction of the PERCLOS threshold
MAX_INFERENCE_DELAY_S = 1.0  # an unobserved glance is weaker evidence; Euro NCAP allows 4 s instead of 3 s
CAMERA_FAULT_RATE = 2.0  # a camera fault counts double towards `degraded_s`, since its detection took some seconds
DRIVER_CHANGE_S = 60.0  # after this long without a face, the drowsiness baseline restarts


class DriverMonitor:
    def __init__(self, profile: DriverProfile) -> None:
        self.profile = profile
        self.vehicle = VehicleSignals()
        self.is_active = True  # false while the speed is known to be below `min_speed_kmh`, or the parked cab is empty
        self._active_alerts: dict[AlertRule, ActiveAlert] = {}
        self._alert_end_times_s: dict[AlertRule, float] = {}
        self._phone = PhoneUseDetector()
        self._yawn_detector = YawnDetector()
        self._drowsiness_estimator = DrowsinessEstimator()
        self._degraded_cause: DegradedCause = "no_face"  # of the latest tracking loss
        self._is_parked_and_empty = False
        self._no_face_s = 0.0
        self._distraction = DistractionMetrics()
        self._drowsiness = DrowsinessMetrics()
        self._no_response_timer = ConditionTimer()
        self._no_response_s = 0.0  # time without on-road gaze during a distraction alert
        self._tracking_loss_s = 0.0  # time without tracking minus time with tracking, clamped
        self._observation = DriverObservation()

    def process_observation(self, sample: Sample, observation: DriverObservation, elapsed_s: float) -> list[Event]:
        """Update the metrics and return the events of the alerts and yawns that start or end with `sample`."""
        profile = self.profile
        time_s = sample.time_s
        active_alerts = self._active_alerts
        self._observation = observation
        self._update_activity(sample, elapsed_s)

        self._distraction.add_observation(observation, time_s, elapsed_s, profile)
        self._drowsiness.add_observation(observation, time_s, elapsed_s, profile)
        self._phone.add_observation(observation, sample.hand, time_s, elapsed_s, profile)
        events: list[Event] = [*self._yawn_detector.process_sample(sample, elapsed_s)]
        if events and self._yawn_detector.is_yawning:
            self._drowsiness_estimator.add_yawn(time_s)
        self._drowsiness_estimator.add_observation(observation, self._drowsiness.perclos, time_s, elapsed_s, profile)
        is_ignoring_alert = observation.gaze_state != "road" and not DISTRACTION_RULES.isdisjoint(active_alerts)
        self._no_response_s = self._no_response_timer.update_condition(
            is_ignoring_alert, elapsed_s, profile.tolerance_s, 0.0, math.inf
        )
        self._update_tracking_loss(sample, elapsed_s)

        for rule in dict.fromkeys(self._find_triggered_rules(self.vehicle.speed_kmh)):
            if alert := active_alerts.get(rule):
                alert.triggered_s += elapsed_s
            elif self._is_rule_enabled(rule):
                is_recurrence = time_s - self._alert_end_times_s.get(rule, -math.inf) <= RECURRENCE_WINDOW_S
                active_alerts[rule] = ActiveAlert(rule, time_s, is_recurrence)
                events.append(self._make_alert_event(rule, "start", time_s))
        if active_alerts:
            ended_rules = [rule for rule in active_alerts if not self._is_rule_enabled(rule) or self._is_cleared(rule)]
            events += [self._end_alert(rule, time_s) for rule in ended_rules]
        return events

    def end_open_intervals(self, time_s: float) -> list[Event]:
        alerts = [self._end_alert(rule, time_s) for rule in list(self._active_alerts)]
        return [*alerts, *self._yawn_detector.end_yawn(time_s)]

    def get_state(self, estimator: DriverStateEstimator) -> DriverState:
        severities = (alert.severity for alert in self._active_alerts.values())
        forward_angles_deg = estimator.forward_deg
        profile = self.profile
        return DriverState(
            profile=profile.name,
            alerts=list(self._active_alerts),
            speed_kmh=self.vehicle.speed_kmh,
            active=self.is_active,
            look=self._observation.gaze_state,
            lost=self._observation.tracking_loss,
            away_s=self._distraction.off_road_s,
            accumulated_s=self._distraction.accumulated_s,
            addw_s=self._distraction.addw_area_s,
            closed_s=self._drowsiness.closed_s,
            attend_s=max(profile.attend_buffer_s - self._distraction.attend_deficit_s, 0.0),
            perclos=self._drowsiness.perclos,
            perclos_valid=self._drowsiness.valid_fraction,
            perclos_window_s=profile.perclos_window_s,
            perclos_blink_s=profile.perclos_blink_s,
            severity=max(severities, key=SEVERITIES.index, default=None),
            degraded_cause=self._degraded_cause if "degraded" in self._active_alerts else None,
            speed_state=self.vehicle.speed_state,
            turn_signal=self.vehicle.turn_signal,
            drowsiness=self._drowsiness_estimator.level,
            phone=self._phone.position,
            forward_state=estimator.forward_state,
            forward_deg=None if forward_angles_deg is None else split_angles_deg(forward_angles_deg),
            gaze_deg=self._observation.gaze_deg,
            road_deg=estimator.road_limits_deg,
        )

    def _update_activity(self, sample: Sample, elapsed_s: float) -> None:
        vehicle = self.vehicle
        vehicle.advance_time(elapsed_s, self.profile.speed_stale_s)
        has_face = sample.head is not None or sample.direction is not None
        if has_face and self._no_face_s >= DRIVER_CHANGE_S:
            self._drowsiness_estimator = DrowsinessEstimator()
        self._no_face_s = 0.0 if has_face else self._no_face_s + elapsed_s
        self._is_parked_and_empty = vehicle.is_parked and self._no_face_s > self.profile.dropout_s
        is_fast = vehicle.speed_kmh is None or vehicle.speed_kmh >= self.profile.min_speed_kmh
        is_active = is_fast and not self._is_parked_and_empty
        if is_active and not self.is_active:  # behaviour while stationary must not cause an alert afterwards
            self._distraction = DistractionMetrics()
            self._phone = PhoneUseDetector()
        self.is_active = is_active

    def _update_tracking_loss(self, sample: Sample, elapsed_s: float) -> None:
        """Update the up-down counter `_tracking_loss_s` by `elapsed_s`.

        It also detects intermittent tracking that fails more than half of the time.
        """
        loss_time_change_s = -elapsed_s
        if cause := _find_degraded_cause(sample, self._observation):
            self._degraded_cause = cause
            loss_time_change_s = CAMERA_FAULT_RATE * elapsed_s if cause in CAMERA_FAULTS else elapsed_s
        # An empty cab at night is as dark as a blocked camera.
        if self._is_parked_and_empty and cause in ("no_face", "camera_blocked"):
            loss_time_change_s = -math.inf
        self._tracking_loss_s = min(max(self._tracking_loss_s + loss_time_change_s, 0.0), self.profile.degraded_s)

    def _find_triggered_rules(self, speed_kmh: float | None) -> list[AlertRule]:
        """Return the rules whose threshold is reached, whether or not the profile enables them."""
        profile = self.profile
        distraction_metrics = self._distraction
        drowsiness_metrics = self._drowsiness
        rule_conditions: list[tuple[AlertRule, bool]] = []
        if distraction_metrics.off_road_s:
            is_high_speed = speed_kmh is None or speed_kmh >= profile.addw_fast_kmh
            delay_s = min(distraction_metrics.inferred_s, MAX_INFERENCE_DELAY_S)
            rule_conditions += (
                ("long_distraction", distraction_metrics.off_road_s >= profile.long_distraction_s + delay_s),
                ("accumulated_distraction", distraction_metrics.accumulated_s >= profile.accumulated_s),
                (
                    "addw",
                    distraction_metrics.addw_area_s >= (profile.addw_fast_s if is_high_speed else profile.addw_slow_s),
                ),
                ("attend", distraction_metrics.attend_deficit_s >= profile.attend_buffer_s),
            )
        if drowsiness_metrics.closed_s:
            rule_conditions += (
                ("microsleep", drowsiness_metrics.closed_s >= profile.microsleep_s),
                ("sleep", drowsiness_metrics.closed_s >= profile.sleep_s),
                ("unresponsive", drowsiness_metrics.closed_s >= profile.unresponsive_closed_s),
            )
        if self._no_response_s or self._tracking_loss_s or drowsiness_metrics.perclos:
            rule_conditions += (
                ("unresponsive", self._no_response_s >= profile.unresponsive_after_alert_s),
                ("perclos", (drowsiness_metrics.perclos or 0.0) >= profile.perclos),
                ("degraded", self._tracking_loss_s >= profile.degraded_s),
            )
        if self._phone.position:
            rule_conditions.append(("phone_use", True))
        if drowsiness_level := self._drowsiness_estimator.level:
            is_fast = speed_kmh is None or speed_kmh >= profile.drowsiness_kmh
            rule_conditions.append(("drowsiness", is_fast and drowsiness_level >= profile.drowsiness_level))
        return [rule for rule, is_triggered in rule_conditions if is_triggered] if rule_conditions else []

    def _is_rule_enabled(self, rule: AlertRule) -> bool:
        return rule in self.profile.alerts and (self.is_active or rule == "degraded")

    def _is_cleared(self, rule: AlertRule) -> bool:
        """Return whether the end condition of `rule` was observed. A tracking loss never clears an alert."""
        profile = self.profile
        if rule == "degraded":
            return self._tracking_loss_s <= max(profile.degraded_s - profile.clear_s, 0.0)
        if rule == "perclos":
            perclos = self._drowsiness.perclos
            return perclos is not None and perclos < PERCLOS_HYSTERESIS_RATIO * profile.perclos
        if rule == "drowsiness":
            drowsiness_level = self._drowsiness_estimator.level
            return drowsiness_level is not None and drowsiness_level < max(profile.drowsiness_level - 1, 1)
        if rule == "phone_use":
            return min(self._phone.absent_s, self._distraction.on_road_s) >= profile.clear_s
        if rule in ("microsleep", "sleep"):
            return self._drowsiness.open_s >= profile.clear_s
        return self._distraction.on_road_s >= profile.clear_s and not (rule == "unresponsive" and self._no_response_s)

    def _end_alert(self, rule: AlertRule, time_s: float) -> Alert:
        event = self._make_alert_event(rule, "end", time_s)
        del self._active_alerts[rule]
        self._alert_end_times_s[rule] = time_s
        if rule == "accumulated_distraction":  # otherwise the next mirror check would trigger it again
            self._distraction.off_road_window.clear()
        elif rule == "degraded":
            self._tracking_loss_s = 0.0
        return event

    def _make_alert_event(self, rule: AlertRule, phase: EventPhase, time_s: float) -> Alert:
        alert = self._active_alerts[rule]
        return Alert(
            time_s=time_s,
            start_s=alert.start_s,
            duration_s=time_s - alert.start_s,
            phase=phase,
            rule=rule,
            zone=self._observation.zone,
            severity=alert.severity,
            cause=self._degraded_cause if rule == "degraded" else None,
            speed_kmh=self.vehicle.speed_kmh,
        )


def _find_degraded_cause(sample: Sample, observation: DriverObservation) -> DegradedCause | None:
    for fault in CAMERA_FAULTS:
        if fault in sample.integrity:
            return fault
    match observation.tracking_loss:
        case "face":
            return "no_frames" if sample.frame is None else "no_face"
        case "eyes":
            return "eyes_hidden"
        case "gaze":
            return "gaze_uncertain"
    return None
