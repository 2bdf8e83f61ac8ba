import numpy as np
import pytest
from pytest import approx
from sklearn.svm import SVC

from gazed.attention.stage import Attention
from gazed.attention.zones.classifier import ZoneClassifier
from gazed.attention.zones.fit import KERNEL_WIDTH_DEG, fit_zone_model, train_and_validate_model
from gazed.attention.zones.surfaces import SurfaceZoneLocator
from gazed.errors import GazedError
from gazed.protocol import commands
from gazed.protocol.zone_model import load_zone_model, save_zone_model
from tests.support.sample_builder import (
    CABIN,
    CABIN_WITHOUT_SURFACES,
    ScriptedSubject,
    interpolate_angles,
    replay_inputs,
)

# The zones as seen by a camera whose pose was not calibrated: offset by 20 degrees in yaw and 10 in pitch.
ZONE_ANGLES_DEG = {
    surface.name: (yaw_deg + 20, pitch_deg + 10)
    for surface in CABIN.surfaces
    for yaw_deg, pitch_deg in [ScriptedSubject(CABIN).get_surface_angles_deg(surface.name)]
}


def collect_training_data(subject, angles_by_zone):
    """Collect samples for each zone of `angles_by_zone` in a new training session, and return the fit job."""
    subject.apply_command(commands.StartZones())
    for zone, angles_deg in angles_by_zone.items():
        subject.apply_command(commands.LookAtZone(zone))
        subject.hold_gaze(0.4)  # reaction time
        subject.look_at(angles_deg, 2.7)
        subject.look_at((-70, 40), 1)  # at the operator, after the collection period has ended
    return subject.apply_command(commands.FinishZones())


def create_trained_subject(model, **driver_settings):
    subject = ScriptedSubject(CABIN_WITHOUT_SURFACES, 30, seed=5, **driver_settings)
    subject.apply_command(commands.UseZones(model))
    return subject


@pytest.fixture(scope="module")
def model():
    """A model of all zones in `ZONE_ANGLES_DEG`, fitted in a subprocess as in production."""
    subject = ScriptedSubject(CABIN_WITHOUT_SURFACES, 30)
    subject.source = "pupil"
    subject.head_rotation_fraction = 0.8
    fit_result = collect_training_data(subject, ZONE_ANGLES_DEG).run()
    assert subject.apply_command(fit_result).accepted
    assert subject.attention.zones.get_status().zones == list(ZONE_ANGLES_DEG)
    return fit_result.model


@pytest.fixture
def in_process_fit(monkeypatch):
    """Run the zone fit in the test process, which avoids importing scikit-learn in a new subprocess."""

    def run_fit(attempt_number, features_by_zone):
        arrays_by_zone = {zone: np.array(features) for zone, features in features_by_zone.items()}
        return commands.ZonesFitted(attempt_number, *train_and_validate_model(arrays_by_zone))

    monkeypatch.setattr("gazed.attention.zones.manager.run_fit", run_fit)


def test_surface_margin_grows_with_uncertainty_up_to_limit():
    subject = ScriptedSubject(CABIN)
    locator = SurfaceZoneLocator(CABIN)
    yaw_deg, pitch_deg = subject.get_surface_angles_deg("left_mirror", (0.5, 1.0))
    for subject.source, downward_offset_deg, expected_zone in [
        ("glints", 1, "left_mirror"),
        ("glints", 5, None),
        ("appearance", 5, "left_mirror"),
        ("head", 20, None),
    ]:
        subject.look_at((yaw_deg, pitch_deg - downward_offset_deg), 0.5)
        assert locator.find_zone(subject.inputs[-1]) == expected_zone


@pytest.mark.parametrize("head_rotation_fraction", [0.0, 0.9])
def test_classifier_generalizes_to_glances_with_and_without_head_rotation(model, head_rotation_fraction):
    subject = create_trained_subject(model)
    subject.source = "appearance"
    subject.head_rotation_fraction = head_rotation_fraction
    is_correct = []
    for zone, (yaw_deg, pitch_deg) in list(ZONE_ANGLES_DEG.items()) * 10:
        subject.look_at((subject.rng.gauss(yaw_deg, 3), subject.rng.gauss(pitch_deg, 2.5)), 0.5)
        attention_state = subject.attention.get_state()
        is_correct.append(attention_state.zone == zone and attention_state.zone_probabilities[zone] > 0.5)
        assert sum(attention_state.zone_probabilities.values()) == approx(1, abs=0.01)
    assert np.mean(is_correct) >= 0.95


def test_classifier_rejects_distant_gaze_and_splits_probability_between_zones(model):
    subject = create_trained_subject(model)
    subject.look_at((-20, 55), 1)
    assert subject.attention.get_state().zone is None
    road_probabilities = []
    for interpolation_fraction in np.linspace(0, 1, 41).tolist():
        subject.look_at(
            interpolate_angles(ZONE_ANGLES_DEG["road"], ZONE_ANGLES_DEG["cluster"], interpolation_fraction), 0.2
        )
        road_probabilities.append(subject.attention.get_state().zone_probabilities["road"])
    assert road_probabilities[0] > 0.9
    assert road_probabilities[-1] < 0.1
    assert min(abs(probability - 0.5) for probability in road_probabilities) < 0.15


def test_driver_alerts_use_learned_zones_on_rig_without_surfaces(model):
    subject = create_trained_subject(model, profile="standard")
    subject.look_at(ZONE_ANGLES_DEG["road"], 5)
    start_s = subject.look_at(ZONE_ANGLES_DEG["lap"], 4)
    alerts = [(alert.rule, alert.zone, alert.time_s - start_s) for alert in subject.find_events("alert")]
    assert alerts == [("long_distraction", "lap", approx(3, abs=0.1)), ("addw", "lap", approx(3.5, abs=0.1))]


def test_classifier_predictions_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    zone_centres = np.array([[0, 0, -57, 0, 0, -14], [20, 0, -54, 0, 0, -14], [8, -18, -54, 0, 0, -14]])
    features_by_zone = {str(index): rng.normal(centre, 3, (100, 6)) for index, centre in enumerate(zone_centres)}
    reference_svm = SVC(gamma=0.5 / KERNEL_WIDTH_DEG**2)
    reference_svm.fit(np.vstack(list(features_by_zone.values())), np.repeat([0, 1, 2], 100))
    classifier = ZoneClassifier(fit_zone_model(features_by_zone))
    test_features = rng.normal(zone_centres.repeat(200, axis=0), 5)
    predicted_indices = [classifier.predict_zone(tuple(features))[0] for features in test_features.tolist()]
    assert np.mean(predicted_indices == reference_svm.predict(test_features)) > 0.97


@pytest.mark.usefixtures("in_process_fit")
def test_fit_rejects_inseparable_zones_by_name_and_keeps_previous_model(model):
    subject = create_trained_subject(model)
    fit_result = collect_training_data(subject, {"road": (0, 0), "radio": (30, -20), "heater": (31, -20)}).run()
    report = subject.apply_command(fit_result)
    assert not report.accepted
    assert "radio" in report.problem
    assert "heater" in report.problem
    assert report.recall["road"] == 1
    assert subject.attention.zones.get_status().zones == list(ZONE_ANGLES_DEG)

    subject.apply_command(commands.LookAtZone("heater"))  # the session continues, so a single zone can be repeated
    subject.look_at((30, -40), 3)
    subject.apply_command(commands.FinishZones())
    with pytest.raises(GazedError, match="cancelled or restarted"):
        subject.apply_command(fit_result)


@pytest.mark.usefixtures("in_process_fit")
def test_trained_zones_replay_identically_and_transfer_with_setup_commands():
    subject = ScriptedSubject(CABIN, 30)
    settings = subject.attention.settings
    subject.apply_command(commands.UseDriverProfile("attend"))
    subject.apply_command(commands.SetAreas((commands.Area("dial", 0, 0, 1, 1, 0.5, "cluster"),)))
    subject.apply_command(commands.StartZones())
    for zone, surface in [("road", "road"), ("dials", "cluster")]:
        subject.apply_command(commands.LookAtZone(zone))
        subject.look_at(surface, 2)
    subject.apply_command(subject.apply_command(commands.FinishZones()).run())
    subject.apply_command(commands.SetSpeed(30))
    setup_commands = subject.attention.get_setup_commands()
    setup_index = len(subject.inputs)
    subject.hold_gaze(1)
    assert subject.find_events("glance")[-1].zone == "dials"
    assert replay_inputs(Attention(CABIN, settings), subject.inputs) == subject.events
    attention_state = replay_inputs(Attention(CABIN, settings), setup_commands + subject.inputs[setup_index:])[-1]
    assert (attention_state.zone, attention_state.area.name) == ("dials", "dial")
    assert (attention_state.driver.profile, attention_state.driver.speed_kmh) == ("attend", 30)


def test_training_commands_report_unmet_precondition():
    subject = ScriptedSubject(CABIN_WITHOUT_SURFACES)
    with pytest.raises(GazedError, match=r"zones\.start"):
        subject.apply_command(commands.LookAtZone("road"))
    with pytest.raises(GazedError, match="two zones"):
        collect_training_data(subject, {"road": (0, 0)})
    subject.apply_command(commands.LookAtZone("lap"))
    subject.close_eyes(3)
    with pytest.raises(GazedError, match="insufficient gaze data for zone 'lap'"):
        subject.apply_command(commands.FinishZones())


def test_zone_model_file_round_trips_and_rejects_corrupt_content(model, tmp_path):
    path = tmp_path / "zones.json"
    save_zone_model(model, path)
    assert load_zone_model(path) == model
    valid_text = path.read_text()
    for corrupt_text, message in [
        (valid_text[:-50], "a zone model"),
        (valid_text.replace('"format":1', '"format":2'), "format"),
        (valid_text.replace('"offsets":[', '"offsets":[0,', 1), "inconsistent sizes"),
    ]:
        path.write_text(corrupt_text)
        with pytest.raises(GazedError, match=message):
            load_zone_model(path)
