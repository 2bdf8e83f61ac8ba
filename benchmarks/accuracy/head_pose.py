"""Compares the two head trackers: detection rate, mean absolute angle errors in degrees, and CPU time."""

import argparse
import csv
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, get_args

import cv2
import numpy as np

from benchmarks.common.options import add_count_option
from benchmarks.common.simulation import resize_camera
from benchmarks.common.timing import measure_cpu_ms
from gazed.camera.file_source import list_images, open_frames, read_grey_image
from gazed.camera.frame import Frame
from gazed.examples import KIOSK_RIG
from gazed.head.detectors import FaceDetectorName, create_face_detector, detect_head
from gazed.head.pose import Head
from gazed.head.tracker import HeadSettings, HeadTracker
from gazed.numeric.angles import Vector
from gazed.numeric.arrays import FloatArray, Pixels
from gazed.numeric.rotation import compute_head_rotation
from gazed.rig import Rig, load_rig
from gazed.simulator.person import random_person
from gazed.simulator.scene import Actor, Simulator
from gazed.simulator.stories import compute_nominal_head_position_mm
from gazed.simulator.story import Posture, Story

TRACKER_NAMES = get_args(FaceDetectorName)
FIRST_SEED = 300
RATE_HZ = 20
SIMULATED_SIZE_PX = (640, 400)
# Yaw, pitch and roll, relative to a head that faces the camera.
STILL_POSES_DEG = [(yaw, 0, 0) for yaw in (0, 15, 30, 45, 60)] + [(0, -30, 0), (0, 30, 0), (0, 0, 30), (0, 0, 75)]
TURN_POSES_DEG = [(30, 0, 0), (60, 0, 0), (0, 0, 0), (-45, 10, 0), (0, -30, 0), (0, 30, 0), (0, 0, 30), (0, 0, 0)]
TURN_DURATION_S = 0.6
HOLD_DURATION_S = 0.4
TURNING_SUBJECT_FRACTION = 0.25
GAZE_DISTANCE_MM = 600
SEARCH_FRAME_COUNT = 3  # the face search tries one roll angle per frame
HALF_EYE_SPACING_MM = 31.5
MAX_EYE_POSITION_ERROR_MM = 20.0  # a detection with a larger error in either eye is a false detection
ANGLE_BIN_DEG = 15
MAX_LABELLED_YAW_DEG = 60
MAX_FRONTAL_YAW_DEG = 30
UNKNOWN_ANGLES_DEG = (math.nan,) * 3

EulerAngles = Sequence[float] | FloatArray


class LabelledStill(NamedTuple):
    path: Path
    row_names: Sequence[str]
    angles_deg: EulerAngles  # NaN if not labelled


class HeadPoseTable:
    """Accumulates detections, and prints one row of means per case with a column group per tracker."""

    def __init__(self, title: str) -> None:
        self._title = title
        self._rows: defaultdict[str, defaultdict[str, list[list[float]]]] = defaultdict(lambda: defaultdict(list))

    def add_detection(
        self,
        row_name: str,
        tracker_name: str,
        head: Head | None,
        true_angles_deg: EulerAngles,
        cpu_time_ms: float,
        is_correct: bool,
    ) -> None:
        errors_deg = list(UNKNOWN_ANGLES_DEG)
        if head and is_correct:
            errors_deg = np.abs(np.subtract((head.yaw_deg, head.pitch_deg, head.roll_deg), true_angles_deg)).tolist()
        percentages = [100 * bool(head and is_correct), 100 * bool(head and not is_correct)]
        self._rows[row_name][tracker_name].append([*percentages, *errors_deg, cpu_time_ms])

    def print_means(self) -> None:
        columns = " ".join(f"{column:>6}" for column in ("true%", "false%", "yaw", "pitch", "roll", "ms"))
        print(f"\n{self._title}\n{'':25}" + "".join(f" | {name:{len(columns)}}" for name in TRACKER_NAMES))
        print(f"{'':20}{'n':>5}" + f" | {columns}" * len(TRACKER_NAMES))
        for row_name, values_by_tracker in self._rows.items():
            cells = [f"{row_name:20}{len(values_by_tracker[TRACKER_NAMES[0]]):5}"]
            for name in TRACKER_NAMES:
                *column_means, cpu_time_ms = np.ma.masked_invalid(values_by_tracker[name]).mean(0).filled(math.nan)
                cells.append(
                    " ".join(f"{mean:6.1f}" for mean in column_means).replace("nan", "  -") + f" {cpu_time_ms:6.2f}"
                )
            print(" | ".join(cells), flush=True)


def get_eye_positions_px(head: Head) -> FloatArray:
    return np.array([(head.left.x, head.left.y), (head.right.x, head.right.y)])


def matches_eye_positions(head: Head | None, expected_positions_px: FloatArray) -> bool:
    if head is None:
        return False
    errors_px = np.linalg.norm(get_eye_positions_px(head) - expected_positions_px, axis=1)
    return bool(errors_px.max() < MAX_EYE_POSITION_ERROR_MM * head.left.px_per_mm)


def project_eye_positions_px(
    rig: Rig, head_position_mm: Sequence[float] | FloatArray, angles_deg: EulerAngles
) -> FloatArray:
    offsets_mm = np.outer((-HALF_EYE_SPACING_MM, HALF_EYE_SPACING_MM), compute_head_rotation(*angles_deg)[:, 0])
    return rig.camera.project_points(offsets_mm + head_position_mm)


def create_head_trackers(rig: Rig) -> dict[str, HeadTracker]:
    trackers_by_name = {name: HeadTracker(rig, HeadSettings(tracker=name)) for name in TRACKER_NAMES}
    for tracker in trackers_by_name.values():
        tracker.warm_up()
    return trackers_by_name


def format_angle_bin(angles_deg: EulerAngles) -> str:
    """Return the axis name and the value, rounded to `ANGLE_BIN_DEG`, of the angle with the largest magnitude.

    Only pitch keeps its sign.
    """
    axis_index = int(np.abs(angles_deg).argmax())
    axis_name = ("yaw", "pitch", "roll")[axis_index]
    bin_centre_deg = ANGLE_BIN_DEG * round(angles_deg[axis_index] / ANGLE_BIN_DEG)
    return (
        f"{axis_name} {bin_centre_deg if axis_name == 'pitch' else abs(bin_centre_deg)}" if bin_centre_deg else "front"
    )


def search_for_head(tracker: HeadTracker, pixels: Pixels) -> Head | None:
    for index in range(SEARCH_FRAME_COUNT):
        if head := tracker.step(Frame(pixels, index / RATE_HZ, index)):
            return head
    return None


class HeadPoseSubject:
    """A subject at the nominal position. An odd `seed` mirrors the poses, and a multiple of 3 adds glasses."""

    def __init__(self, rig: Rig, seed: int) -> None:
        self._rig = rig
        self._seed = seed
        self._person = random_person(seed, glasses=seed % 3 == 0)
        self._position_mm = tuple(compute_nominal_head_position_mm(rig).tolist())
        to_camera_mm = np.subtract(rig.camera.position_mm, self._position_mm)
        self._frontal_deg = np.array([0, math.degrees(math.asin(to_camera_mm[1] / np.linalg.norm(to_camera_mm))), 0])

    def evaluate_stills(self, trackers_by_name: dict[str, HeadTracker], table: HeadPoseTable) -> None:
        for relative_angles_deg in STILL_POSES_DEG:
            angles_deg = self._convert_to_world_angles_deg(relative_angles_deg)
            scenario = Story(Posture(self._position_mm, self._compute_target_mm(angles_deg), *angles_deg))
            pixels = self._create_simulator(scenario).render(0).pixels
            true_eyes_px = project_eye_positions_px(self._rig, self._position_mm, angles_deg)
            for name, tracker in trackers_by_name.items():
                tracker.reset()
                head, cpu_time_ms = measure_cpu_ms(search_for_head, tracker, pixels)
                is_correct = matches_eye_positions(head, true_eyes_px)
                table.add_detection(
                    format_angle_bin(relative_angles_deg), name, head, angles_deg, cpu_time_ms, is_correct
                )

    def evaluate_turns(self, trackers_by_name: dict[str, HeadTracker], table: HeadPoseTable) -> None:
        scenario = self._make_turning_scenario()
        simulator = self._create_simulator(scenario)
        duration_s = HOLD_DURATION_S + len(TURN_POSES_DEG) * (TURN_DURATION_S + HOLD_DURATION_S)
        for index in range(round(RATE_HZ * duration_s)):
            frame = simulator.render(index / RATE_HZ, index)
            pose = scenario(index / RATE_HZ)
            assert pose, f"the subject is absent at frame {index}"
            angles_deg = (pose.yaw_deg, pose.pitch_deg, pose.roll_deg)
            true_eyes_px = project_eye_positions_px(self._rig, pose.position_mm, angles_deg)
            for name, tracker in trackers_by_name.items():
                head, cpu_time_ms = measure_cpu_ms(tracker.step, frame)
                is_correct = matches_eye_positions(head, true_eyes_px)
                for row_name in ("all", format_angle_bin(np.subtract(angles_deg, self._frontal_deg))):
                    table.add_detection(row_name, name, head, angles_deg, cpu_time_ms, is_correct)

    def _make_turning_scenario(self) -> Story:
        scenario = Story(Posture(self._position_mm, self._rig.camera.position_mm, *self._frontal_deg))
        for index, relative_angles_deg in enumerate(TURN_POSES_DEG):
            start_s = HOLD_DURATION_S + index * (TURN_DURATION_S + HOLD_DURATION_S)
            angles_deg = self._convert_to_world_angles_deg(relative_angles_deg)
            scenario.turn(start_s, angles_deg, TURN_DURATION_S)
            scenario.look_at(start_s, self._compute_target_mm(angles_deg))
            scenario.blink(start_s + TURN_DURATION_S * (index % 2))
        return scenario

    def _create_simulator(self, scenario: Story) -> Simulator:
        return Simulator(self._rig, self._seed, [Actor(self._person, scenario)])

    def _convert_to_world_angles_deg(self, relative_angles_deg: EulerAngles) -> FloatArray:
        sign = (-1) ** self._seed
        return self._frontal_deg + np.multiply(relative_angles_deg, (sign, 1, sign))

    def _compute_target_mm(self, angles_deg: EulerAngles) -> Vector:
        """Return the point at `GAZE_DISTANCE_MM` on the forward axis of a head that is rotated by `angles_deg`."""
        forward_axis = -compute_head_rotation(*angles_deg)[:, 2]
        return tuple((GAZE_DISTANCE_MM * forward_axis + self._position_mm).tolist())


def evaluate_simulated_subjects(subject_count: int) -> None:
    rig = resize_camera(load_rig(KIOSK_RIG), SIMULATED_SIZE_PX)
    still_trackers = create_head_trackers(rig)
    still_table = HeadPoseTable("Simulated subjects, initial detection")
    turn_table = HeadPoseTable("Simulated subjects, turning from the frontal pose")
    for index in range(subject_count):
        subject = HeadPoseSubject(rig, FIRST_SEED + index)
        subject.evaluate_stills(still_trackers, still_table)
        if index < TURNING_SUBJECT_FRACTION * subject_count:
            subject.evaluate_turns(create_head_trackers(rig), turn_table)
    still_table.print_means()
    turn_table.print_means()


def evaluate_real_stills(title: str, labelled_stills: Iterable[LabelledStill]) -> None:
    """Print the head pose errors on `labelled_stills`.

    They have no eye labels, so the mesh detector's eye positions are the reference for false detections.
    """
    detectors_by_name = {name: create_face_detector(name) for name in TRACKER_NAMES}
    table = HeadPoseTable(title)
    for labelled_still in labelled_stills:
        image = read_grey_image(labelled_still.path)
        results_by_detector = {
            name: measure_cpu_ms(detect_head, detector, image) for name, detector in detectors_by_name.items()
        }
        reference_head, _ = results_by_detector["mesh"]
        for name, (detection, cpu_time_ms) in results_by_detector.items():
            head = detection.head if detection else None
            is_correct = reference_head is None or matches_eye_positions(
                head, get_eye_positions_px(reference_head.head)
            )
            for row_name in labelled_still.row_names:
                table.add_detection(row_name, name, head, labelled_still.angles_deg, cpu_time_ms, is_correct)
    table.print_means()


def read_labelled_stills(directory: Path, stride: int) -> Iterator[LabelledStill]:
    with (directory / "labels.csv").open() as file:
        labels = [(row["file"], int(row["yaw_deg"]), int(row["pitch_deg"])) for row in csv.DictReader(file)]
    for file_name, yaw_deg, pitch_deg in sorted(labels, key=lambda label: abs(label[1]))[::stride]:
        if abs(yaw_deg) <= MAX_LABELLED_YAW_DEG:
            row_names = [f"yaw {abs(yaw_deg)}"]
            if abs(yaw_deg) <= MAX_FRONTAL_YAW_DEG:
                row_names += [f"yaw up to {MAX_FRONTAL_YAW_DEG}", f"  and pitch {pitch_deg}"]
            yield LabelledStill(directory / file_name, row_names, (yaw_deg, pitch_deg, math.nan))


def read_clip_labels(path: Path) -> dict[int, tuple[list[float], float]]:
    """Return the head's position in mm and its roll in degrees, by frame index."""
    with path.open() as file:
        return {
            index: ([float(row[f"head_{axis}_mm"]) for axis in "xyz"], float(row["head_roll_deg"]))
            for row in csv.DictReader(file)
            for index in range(int(row["first_frame"]), int(row["last_frame"]) + 1)
        }


def evaluate_clips(directory: Path, rig: Rig) -> None:
    """Evaluate the head trackers on the clips in `directory`.

    The faces are planar photographs, so roll is the only angle with ground truth.
    """
    table = HeadPoseTable("Clips, frames with a target")
    for video_path in sorted(directory.glob("*/test.mkv")):
        clip_name = video_path.parent.name
        labels = read_clip_labels(video_path.with_name("test-targets.csv"))
        trackers_by_name = create_head_trackers(rig)
        for frame in open_frames(video_path):
            for name, tracker in trackers_by_name.items():
                head, cpu_time_ms = measure_cpu_ms(tracker.step, frame)
                table.add_detection(
                    f"{clip_name}, all frames", name, head, UNKNOWN_ANGLES_DEG, cpu_time_ms, is_correct=True
                )
                if frame.index in labels:
                    head_position_mm, roll_deg = labels[frame.index]
                    is_correct = matches_eye_positions(
                        head, project_eye_positions_px(rig, head_position_mm, (0, 0, roll_deg))
                    )
                    table.add_detection(clip_name, name, head, (math.nan, math.nan, roll_deg), cpu_time_ms, is_correct)
    table.print_means()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = __doc__
    add_count_option(parser, "--people", 16, "the number of simulated subjects", minimum=0)
    parser.add_argument(
        "--head-poses", type=Path, metavar="DIRECTORY", help="contains labels.csv with file, yaw_deg and pitch_deg"
    )
    add_count_option(parser, "--every", 1, "use every Nth image of --head-poses")
    parser.add_argument("--faces", type=Path, metavar="DIRECTORY", help="contains images with one face each")
    parser.add_argument("--clips", type=Path, metavar="DIRECTORY", help="contains */test.mkv and */test-targets.csv")
    parser.add_argument("--rig", type=Path, default=KIOSK_RIG, help="the rig of --clips")


def run(options: argparse.Namespace) -> None:
    cv2.setNumThreads(1)
    if options.people:
        evaluate_simulated_subjects(options.people)
    if options.head_poses:
        evaluate_real_stills("Real heads at known angles", read_labelled_stills(options.head_poses, options.every))
    if options.faces:
        labelled_stills = [LabelledStill(path, ["all"], UNKNOWN_ANGLES_DEG) for path in list_images(options.faces)]
        evaluate_real_stills("Real faces", labelled_stills)
    if options.clips:
        evaluate_clips(options.clips, load_rig(options.rig))
