"""Runs one peer of `eye-movements`, and prints its labels as JSON, indexed by parameter set, recording and sample.

usage: movement_classifiers.py REMoDNaV | I-VT
Standard input is a JSON object with `recordings` (pairs of gaze angles and rate) and `parameter_sets`.
"""

import json
import logging
import sys
import warnings

import numpy as np

OTHER_LABEL = 0
FIXATION_LABEL = 1
SACCADE_LABEL = 2
LABELS_BY_REMODNAV_EVENT = {"FIXA": FIXATION_LABEL, "SACC": SACCADE_LABEL, "ISAC": SACCADE_LABEL}
REMODNAV_SMOOTHING_S = 0.019  # REMoDNaV's default
REMODNAV_MIN_SACCADE_S = 0.01  # REMoDNaV's default
PADDING_S = 0.1


def classify_with_remodnav(gaze_angles_deg: np.ndarray, rate_hz: float, **parameters: float) -> np.ndarray:
    from remodnav.clf import EyegazeClassifier

    # REMoDNaV truncates durations to whole samples and rejects short windows, so they are lengthened at low rates.
    sample_period_s = 1.01 / rate_hz
    window_length = int(REMODNAV_SMOOTHING_S * rate_hz)
    smoothing_window_s = (window_length | 1) * sample_period_s if window_length > 2 else 0.0
    min_saccade_s = max(REMODNAV_MIN_SACCADE_S, sample_period_s)
    classifier = EyegazeClassifier(1.0, rate_hz, min_saccade_duration=min_saccade_s, **parameters)
    # Its smoothing fails on missing data near either end, so the input is padded with the outermost valid samples.
    valid_angles_deg = gaze_angles_deg[~np.isnan(gaze_angles_deg[:, 0])]
    padding_count = round(PADDING_S * rate_hz)
    padded_angles_deg = np.vstack(
        [[valid_angles_deg[0]] * padding_count, gaze_angles_deg, [valid_angles_deg[-1]] * padding_count]
    )
    gaze_records = np.rec.fromarrays(list(padded_angles_deg.T), dtype=[("x", float), ("y", float)])
    preprocessed_records = classifier.preproc(gaze_records, savgol_length=smoothing_window_s)
    labels = np.full(len(gaze_angles_deg), OTHER_LABEL)
    for event in classifier(preprocessed_records[padding_count:-padding_count]):
        label = LABELS_BY_REMODNAV_EVENT.get(event["label"], OTHER_LABEL)
        labels[round(event["start_time"] * rate_hz) : round(event["end_time"] * rate_hz)] = label
    return labels


def classify_with_ivt(
    gaze_angles_deg: np.ndarray, rate_hz: float, method: str, velocity_threshold: float, minimum_duration_s: float
) -> np.ndarray:
    """Label each sample with pymovements' I-VT.

    It reports only fixations, so samples above `velocity_threshold` are labelled as saccades, as I-VT defines.
    """
    from pymovements.events import ivt
    from pymovements.transforms.numpy import pos2vel

    velocities_deg_per_s = pos2vel(gaze_angles_deg, rate_hz, method=method)
    labels = np.where(np.hypot(*velocities_deg_per_s.T) >= velocity_threshold, SACCADE_LABEL, OTHER_LABEL)
    min_sample_count = max(round(minimum_duration_s * rate_hz), 1)
    fixations = ivt(velocities_deg_per_s, np.arange(len(gaze_angles_deg)), min_sample_count, velocity_threshold)
    for onset_index, offset_index in fixations.frame.select("onset", "offset").iter_rows():
        labels[int(onset_index) : int(offset_index) + 1] = FIXATION_LABEL
    return labels


def main() -> None:
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    classifier = classify_with_remodnav if sys.argv[1] == "REMoDNaV" else classify_with_ivt
    request = json.load(sys.stdin)
    recordings = [(np.array(gaze_angles_deg, float), rate_hz) for gaze_angles_deg, rate_hz in request["recordings"]]
    labels = [
        [classifier(gaze_angles_deg, rate_hz, **parameters).tolist() for gaze_angles_deg, rate_hz in recordings]
        for parameters in request["parameter_sets"]
    ]
    print(json.dumps(labels))


if __name__ == "__main__":
    main()
