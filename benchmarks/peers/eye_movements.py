"""Compares the agreement of gazed, REMoDNaV and pymovements' I-VT with human coders on fixations and saccades.

DIRECTORY contains labels.csv (file, subject) and recordings with the columns t_s, x_deg, y_deg, valid, label_mn and
label_ra, where 1 is a fixation and 2 a saccade. Each method's parameters are tuned on every second subject and scored
on the others. Cohen's kappa is computed over all their samples, one class against the rest, and averaged over the two
coders.
"""

import argparse
import itertools
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import cohen_kappa_score

from benchmarks.common.options import make_count_parser
from benchmarks.common.tables import print_table_header, print_table_row
from benchmarks.peers.environments import RUNNER_DIRECTORY, capture_output, get_peer_python
from benchmarks.peers.runners.movement_classifiers import FIXATION_LABEL, OTHER_LABEL, SACCADE_LABEL
from gazed.attention.settings import AttentionSettings
from gazed.attention.stage import Attention
from gazed.cli.progress import show_progress
from gazed.errors import GazedError
from gazed.examples import KIOSK_RIG
from gazed.fileio.csv_table import read_table
from gazed.messages import Sample
from gazed.numeric.angles import angles_deg_to_direction
from gazed.numeric.arrays import FloatArray
from gazed.protocol.events import Fixation, Saccade
from gazed.rig import load_rig

DOWNSAMPLED_RATE_HZ = 60
UNCERTAINTY_DEG = 0.5
EYE_POSITION_MM = (0.0, 0.0, 670.0)
PACKAGES_BY_PEER = {"REMoDNaV": "remodnav", "I-VT": "pymovements"}
# The first value of each parameter is the method's default.
PARAMETER_GRIDS: dict[str, dict[str, Sequence[float | str]]] = {
    "gazed": {"saccade_deg_per_s": (30, 20, 40), "pursuit_deg": (1.0, 0.7, 1.5)},
    "REMoDNaV": {"noise_factor": (5, 3, 8), "pursuit_velthresh": (2, 4, 8)},
    "I-VT": {
        "method": ("smooth", "neighbors", "preceding"),
        "velocity_threshold": (20, 10, 30, 45, 60),
        "minimum_duration_s": (0.1, 0.05),
    },
}


@dataclass(frozen=True)
class CodedRecording:
    subject: str
    times_s: FloatArray
    gaze_deg: FloatArray  # shape (n, 2); NaN for invalid samples
    coder_labels: NDArray[np.int64]  # one column per coder
    rate_hz: float

    def downsample(self, rate_hz: float) -> "CodedRecording":
        """Select the nearest sample for each period of `rate_hz`, without low-pass filtering."""
        sample_indices = np.arange(0, len(self.times_s) - 1, self.rate_hz / rate_hz).round().astype(int)
        return CodedRecording(
            self.subject,
            self.times_s[sample_indices],
            self.gaze_deg[sample_indices],
            self.coder_labels[sample_indices],
            rate_hz,
        )


ParameterSet = dict[str, float | str]
LabelsByRecording = list[NDArray[np.int64]]
Classifier = Callable[[list[CodedRecording], list[ParameterSet]], list[LabelsByRecording]]


def load_recordings(directory: Path, max_count: int | None) -> list[CodedRecording]:
    recordings = []
    for row in itertools.islice(read_table(directory / "labels.csv", ["file", "subject"]), max_count):
        table = np.genfromtxt(directory / row.get_text("file"), delimiter=",", names=True)
        gaze_angles_deg = np.where(
            table["valid"][:, None] == 1, np.column_stack([table["x_deg"], table["y_deg"]]), np.nan
        )
        coder_labels = np.column_stack([table["label_mn"], table["label_ra"]])
        rate_hz = round(1 / np.median(np.diff(table["t_s"])), -1)
        recordings.append(CodedRecording(row.get_text("subject"), table["t_s"], gaze_angles_deg, coder_labels, rate_hz))
    return recordings


def label_from_events(recording: CodedRecording, parameters: ParameterSet) -> NDArray[np.int64]:
    """Pass each sample through the attention stage once, in order, and derive labels from the published events."""
    attention = Attention(load_rig(KIOSK_RIG), msgspec.convert(parameters, AttentionSettings))
    events = []
    for time_s, (yaw_deg, pitch_deg) in zip(recording.times_s.tolist(), recording.gaze_deg.tolist(), strict=True):
        sample = Sample(time_s=time_s)
        if not math.isnan(yaw_deg):
            sample.source = "glints"
            sample.uncertainty_deg = UNCERTAINTY_DEG
            sample.origin_mm = EYE_POSITION_MM
            sample.direction = angles_deg_to_direction(yaw_deg, pitch_deg)
        events += attention.step(sample)
    labels = np.full(len(recording.times_s), OTHER_LABEL)
    for event in events + attention.finish():
        if isinstance(event, Saccade) or (isinstance(event, Fixation) and event.phase == "end" and not event.pursuit):
            in_event = (event.start_s <= recording.times_s) & (recording.times_s <= event.start_s + event.duration_s)
            labels[in_event] = SACCADE_LABEL if isinstance(event, Saccade) else FIXATION_LABEL
    return labels


def classify_with_gazed(
    recordings: list[CodedRecording], parameter_sets: list[ParameterSet]
) -> list[LabelsByRecording]:
    return [[label_from_events(recording, parameters) for recording in recordings] for parameters in parameter_sets]


def classify_with_peer(
    peer_name: str, python_path: Path, recordings: list[CodedRecording], parameter_sets: list[ParameterSet]
) -> list[LabelsByRecording]:
    request = {
        "recordings": [(recording.gaze_deg.tolist(), recording.rate_hz) for recording in recordings],
        "parameter_sets": parameter_sets,
    }
    output = capture_output([python_path, RUNNER_DIRECTORY / "movement_classifiers.py", peer_name], json.dumps(request))
    return [[np.array(labels) for labels in labels_by_recording] for labels_by_recording in json.loads(output)]


def compute_kappas(
    recordings: list[CodedRecording], labels: LabelsByRecording, coder_indices: Sequence[int] = (0, 1)
) -> list[float]:
    """Return the kappa for fixations and the kappa for saccades, each averaged over `coder_indices`."""
    predicted_labels = np.concatenate(labels)
    reference_labels = np.concatenate([recording.coder_labels for recording in recordings])
    return [
        float(
            np.mean(
                [
                    cohen_kappa_score(predicted_labels == label, reference_labels[:, index] == label)
                    for index in coder_indices
                ]
            )
        )
        for label in (FIXATION_LABEL, SACCADE_LABEL)
    ]


def evaluate_method(
    name: str, classifier: Classifier, tuning_set: list[CodedRecording], test_set: list[CodedRecording]
) -> list[tuple[str, float, float]]:
    """Return table rows for the default and the tuned parameters. Fixations and saccades are tuned separately."""
    parameter_grid = PARAMETER_GRIDS[name]
    parameter_sets = [
        dict(zip(parameter_grid, parameter_values, strict=True))
        for parameter_values in itertools.product(*parameter_grid.values())
    ]
    tuning_kappas = [compute_kappas(tuning_set, labels) for labels in classifier(tuning_set, parameter_sets)]
    best_parameter_sets = [parameter_sets[index] for index in np.argmax(tuning_kappas, axis=0)]
    default_kappas, fixation_tuned_kappas, saccade_tuned_kappas = (
        compute_kappas(test_set, labels) for labels in classifier(test_set, [parameter_sets[0], *best_parameter_sets])
    )
    best_values = "; ".join(" ".join(map(str, parameters.values())) for parameters in best_parameter_sets)
    return [
        (f"{name}, defaults", default_kappas[0], default_kappas[1]),
        (f"{name}, tuned ({best_values})", fixation_tuned_kappas[0], saccade_tuned_kappas[1]),
    ]


def print_comparison(title: str, classifiers: dict[str, Classifier], recordings: list[CodedRecording]) -> None:
    test_subjects = sorted({recording.subject for recording in recordings})[1::2]
    if not test_subjects:
        raise GazedError("expected recordings of at least two subjects, one for tuning and one for testing")
    tuning_set = [recording for recording in recordings if recording.subject not in test_subjects]
    test_set = [recording for recording in recordings if recording.subject in test_subjects]
    rows = []
    for name in show_progress(list(classifiers), title):
        rows += evaluate_method(name, classifiers[name], tuning_set, test_set)
    first_coder_labels = [recording.coder_labels[:, 0] for recording in test_set]
    fixation_kappa, saccade_kappa = compute_kappas(test_set, first_coder_labels, coder_indices=(1,))
    rows.append(("Inter-coder agreement", fixation_kappa, saccade_kappa))
    print(f"\n{title}: {len(test_set)} recordings of {len(test_subjects)} subjects\n")
    print_table_header("Method", "Fixations", "Saccades")
    for label, fixation_kappa, saccade_kappa in rows:
        print_table_row(label, f"{fixation_kappa:.3f}", f"{saccade_kappa:.3f}")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = __doc__
    parser.add_argument("directory", type=Path, metavar="DIRECTORY")
    parser.add_argument("--methods", nargs="+", choices=PARAMETER_GRIDS, default=list(PARAMETER_GRIDS))
    parser.add_argument("--limit", type=make_count_parser(2), metavar="N", help="use only the first N recordings")
    parser.add_argument(
        "--peers",
        type=Path,
        metavar="VENV",
        help="a virtual environment with remodnav and pymovements (default: create one for each)",
    )


def run(options: argparse.Namespace) -> None:
    classifiers: dict[str, Classifier] = {}
    for name in options.methods:
        if name in PACKAGES_BY_PEER:
            python_path = get_peer_python(PACKAGES_BY_PEER[name], options.peers)
            classifiers[name] = partial(classify_with_peer, name, python_path)
        else:
            classifiers[name] = classify_with_gazed
    recordings = load_recordings(options.directory, options.limit)
    print_comparison("Original rate", classifiers, recordings)
    downsampled_recordings = [recording.downsample(DOWNSAMPLED_RATE_HZ) for recording in recordings]
    print_comparison(f"{DOWNSAMPLED_RATE_HZ} Hz", classifiers, downsampled_recordings)
