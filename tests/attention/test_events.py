import pytest
from pytest import approx

from gazed.messages import EyeSample, Sample
from gazed.numeric.angles import angles_deg_to_direction, compute_angle_deg
from tests.support.sample_builder import CABIN, KIOSK, RATES_HZ, ScriptedSubject

parametrize_rate = pytest.mark.parametrize("rate_hz", RATES_HZ)


def create_fixating_subject(rig, rate_hz=60, target=(0, 0)):
    """Return a subject who has fixated `target` for 2 s, so that the noise estimate has converged."""
    subject = ScriptedSubject(rig, rate_hz)
    subject.look_at(target, 2)
    return subject


@pytest.mark.parametrize("rate_hz", [20, 30, 60, 120, 240])
def test_gaze_shift_produces_one_saccade_between_two_fixations(rate_hz):
    subject = create_fixating_subject(KIOSK, rate_hz)
    target_positions_deg = [(10, 0), (10, -5), (-15, 8), (-13, 8), (0, 0)]
    start_times_s = [subject.look_at(target_position_deg, 0.43) for target_position_deg in target_positions_deg]
    subject.leave_view(0.5)
    tolerance_s = 0.7 / rate_hz + 0.01

    saccades = subject.find_events("saccade")
    assert [saccade.start_s for saccade in saccades] == approx(start_times_s, abs=tolerance_s)
    assert [saccade.amplitude_deg for saccade in saccades] == approx([10, 5, 28.1, 2, 15.2], abs=0.4)
    assert [saccade.duration_s for saccade in saccades] == approx([0.043, 0.032, 0.083, 0.025, 0.055], abs=0.025)

    fixations = subject.find_events("fixation", phase="end", pursuit=False)
    end_times_s = [fixation.start_s + fixation.duration_s for fixation in fixations[:-1]]
    assert end_times_s == approx(start_times_s, abs=tolerance_s)
    for fixation, target_position_deg in zip(fixations[1:], target_positions_deg, strict=True):
        assert compute_angle_deg(fixation.direction, angles_deg_to_direction(*target_position_deg)) < 0.2
        assert fixation.hit.surface == "screen"
        assert 0.05 < fixation.dispersion_deg < 0.3
    assert [event.id for event in subject.find_events("fixation")] == [index // 2 for index in range(12)]
    assert all(event.time_s - event.start_s < 0.17 for event in subject.find_events("fixation", phase="start"))


@parametrize_rate
def test_smooth_pursuit_is_classified_as_neither_fixation_nor_saccade(rate_hz):
    subject = create_fixating_subject(KIOSK, rate_hz)
    subject.look_at((-15, 0), 0.1)
    start_s = subject.pursue_target((15, 0), 3)
    assert subject.attention.get_state().movement == "pursuit"
    subject.hold_gaze(1.5)
    assert subject.attention.get_state().movement == "fixation"
    assert len(subject.find_events("saccade")) == 1
    assert [fixation.pursuit for fixation in subject.find_events("fixation", phase="end")] == [False, True]
    assert subject.find_events("fixation")[-1].start_s == approx(start_s + 3, abs=0.3)


def test_fixation_on_screen_continues_during_head_translation():
    subject = create_fixating_subject(KIOSK)
    for index in range(120):
        subject.origin_mm = (1.5 * index, 0.0, 600.0)
        subject.set_gaze_angles(subject.get_surface_angles_deg("screen"))
        subject.hold_gaze(1 / 60)
    subject.leave_view(1)
    _, end_event = subject.find_events("fixation")
    assert not end_event.pursuit
    assert end_event.hit.fraction == approx((0.5, 0.5), abs=0.01)


@parametrize_rate
@pytest.mark.parametrize("source", ["glints", "pupil", "appearance", "head"])
def test_noise_produces_no_saccades(source, rate_hz):
    subject = ScriptedSubject(KIOSK, rate_hz)
    subject.source = source
    uncertainty_deg, _ = subject.quality_deg[source]
    subject.quality_deg[source] = (uncertainty_deg, uncertainty_deg / 1.5)  # noise accounts for all the uncertainty
    subject.hold_gaze(30)
    assert subject.find_events("saccade") == []
    assert len(subject.find_events("fixation")) == (source != "head")


@parametrize_rate
def test_source_change_produces_no_saccade_and_coarse_source_detects_large_saccade(rate_hz):
    subject = create_fixating_subject(KIOSK, rate_hz)
    for subject.source, subject.bias_deg in [("pupil", (2, 1)), ("glints", (0, 0)), ("appearance", (-4, 3))] * 5:
        subject.hold_gaze(0.7)
    assert subject.find_events("saccade") == []
    subject.look_at((30, 0), 1)
    assert [saccade.amplitude_deg for saccade in subject.find_events("saccade")] == approx([30], abs=5)


def test_eyelid_artefact_after_blink_does_not_affect_later_events():
    subject = create_fixating_subject(KIOSK)
    subject.close_eyes(0.1)
    for subject.source, subject.bias_deg in [("appearance", (0, -8)), ("glints", (0, -2))]:  # half-occluded pupils
        subject.hold_gaze(1 / 60)
    subject.bias_deg = (0, 0)
    subject.hold_gaze(0.25)
    start_s = subject.look_at((7, 0), 0.5)
    assert [saccade.start_s for saccade in subject.find_events("saccade")] == approx([start_s], abs=0.02)
    assert subject.find_events("fixation", pursuit=True) == []


def test_small_saccade_is_detected_despite_large_uncertainty_from_bias():
    subject = ScriptedSubject(KIOSK)
    subject.quality_deg["glints"] = (3.0, 0.1)  # typical before calibration
    subject.hold_gaze(2)
    subject.look_at((2, 0), 0.5)
    assert len(subject.find_events("saccade")) == 1


@parametrize_rate
def test_single_outlier_or_dropped_sample_does_not_split_fixation(rate_hz):
    subject = create_fixating_subject(KIOSK, rate_hz)
    subject.bias_deg = (8, 0)
    subject.hold_gaze(1 / rate_hz)
    subject.bias_deg = (0, 0)
    subject.hold_gaze(0.5)
    subject.leave_view(1 / rate_hz)
    subject.hold_gaze(0.5)
    assert [event.topic for event in subject.events if event.topic in ("saccade", "fixation")] == ["fixation"]


@parametrize_rate
def test_blink_has_correct_onset_and_duration_and_does_not_split_glance(rate_hz):
    subject = create_fixating_subject(KIOSK, rate_hz)
    start_times_s = []
    for duration_s in (0.1, 0.3):
        start_times_s.append(subject.close_eyes(duration_s))
        subject.hold_gaze(1)
    subject.occlude_eyes(0.3)
    subject.hold_gaze(1)
    blinks = subject.find_events("blink", phase="end", lost=False)
    assert [blink.start_s for blink in blinks] == approx(start_times_s, abs=0.51 / rate_hz)
    assert [blink.duration_s for blink in blinks] == approx([0.1, 0.3], abs=1.01 / rate_hz)
    assert len(subject.find_events("blink")) == 4
    assert len(subject.find_events("glance")) == 1
    subject.close_eyes(1)
    subject.leave_view(1)
    assert subject.find_events("blink", lost=True)[0].duration_s == approx(1, abs=1.01 / rate_hz)


def test_wink_produces_no_blink():
    attention = ScriptedSubject(KIOSK).attention
    for index in range(30):
        attention.step(Sample(time_s=index / 60, left=EyeSample(state="closed"), right=EyeSample(state="open")))
    assert attention.get_state().eyes == "open"
    assert attention.finish() == []


@parametrize_rate
def test_glances_are_contiguous_and_exclude_zones_crossed_by_saccade(rate_hz):
    subject = create_fixating_subject(CABIN, rate_hz, "road")
    zones = ["lap", "road", "right_mirror", "road"]  # the saccade to the lap crosses the cluster
    durations_s = [1.2, 2, 0.7, 1]
    start_times_s = [subject.look_at(zone, duration_s) for zone, duration_s in zip(zones, durations_s, strict=True)]
    assert subject.attention.get_state().zone == "road"
    subject.events += subject.attention.finish()
    glances = subject.find_events("glance", phase="end")[1:]
    assert [glance.zone for glance in glances] == zones
    assert [glance.start_s for glance in glances] == approx(start_times_s, abs=0.09)
    assert [glance.duration_s for glance in glances] == approx(durations_s, abs=0.09)


@parametrize_rate
def test_presence_ignores_single_frame_detection_and_short_absence(rate_hz):
    subject = ScriptedSubject(KIOSK, rate_hz)
    subject.leave_view(1)
    subject.occlude_eyes(1 / rate_hz)  # a face in a single frame
    subject.leave_view(3)
    start_s = subject.hold_gaze(2)
    subject.leave_view(1)
    subject.hold_gaze(2)
    subject.leave_view(2)
    arrival_event, departure_event = subject.find_events("presence")
    assert (arrival_event.phase, departure_event.phase) == ("arrive", "leave")
    assert (departure_event.start_s, departure_event.duration_s) == approx((start_s, 5), abs=1.01 / rate_hz)
    assert departure_event.time_s == approx(start_s + 6.5, abs=0.1)


@parametrize_rate
def test_state_is_published_periodically_and_on_each_change(rate_hz):
    subject = create_fixating_subject(CABIN, rate_hz, "road")
    subject.look_at("cluster", 1)
    subject.leave_view(2)
    states_by_time = {attention_state.time_s: attention_state for attention_state in subject.find_events("attention")}
    assert 48 <= len(states_by_time) <= 60
    for glance in subject.find_events("glance", phase="start"):
        attention_state = states_by_time[glance.time_s]
        assert (attention_state.zone, attention_state.zone_start_s) == (glance.zone, glance.start_s)
    assert [states_by_time[event.time_s].present for event in subject.find_events("presence")] == [True, False]


def test_velocity_history_contains_every_sample_after_saccade():
    subject = create_fixating_subject(KIOSK, 60)
    subject.look_at((15, 0), 0)
    while not subject.find_events("saccade", to_direction=approx(angles_deg_to_direction(15, 0), abs=0.02)):
        assert subject.hold_gaze(1 / 60) < subject.inputs[0].time_s + 10
    recent_points = subject.attention._event_detector.movement_detector._recent_points
    assert recent_points[-1].time_s == subject.inputs[-1].time_s
