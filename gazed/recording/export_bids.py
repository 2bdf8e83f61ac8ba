"""Adds a recording to a BIDS 1.11 dataset as one eye-tracking run, with the left, right and cyclopean eye."""

import gzip
import io
import math
import re
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TextIO

import msgspec

from gazed import __version__
from gazed.attention.event_intervals import EventInterval, EventIntervalStore
from gazed.errors import GazedError
from gazed.fileio.atomic_write import encode_indented_json, write_atomically, write_json
from gazed.fileio.csv_table import escape_formula
from gazed.gaze.surfaces import SurfaceIntersector
from gazed.messages import EyeSample, Sample
from gazed.numeric.angles import direction_to_angles_deg
from gazed.protocol.events import TOPICS
from gazed.recording.format import SAMPLE_TOPIC
from gazed.recording.reader import RecordingReader
from gazed.rig import Rig, Surface

BIDS_MESSAGE_TYPES = {SAMPLE_TOPIC: Sample, **TOPICS}
RECORDED_EYES = {"eye1": "left", "eye2": "right", "eye3": "cyclopean"}
MISSING_VALUE = "n/a"
MAX_GAP_S = 86_400.0  # each dropped frame needs a row
DATASET_DESCRIPTION = {
    "Name": "Gaze recordings",
    "BIDSVersion": "1.11.1",
    "DatasetType": "raw",
    "GeneratedBy": [{"Name": "gazed", "Version": __version__}],
}
DATASET_README = """\
Eye-tracking data, recorded and exported by gazed. Each run has three recordings: eye1 is the subject's left eye, eye2
is the right eye, and eye3 is the cyclopean eye. Gaze is not smoothed. The physioevents file of eye3 contains the
fixations, saccades and blinks.
"""
EVENT_COLUMN_DESCRIPTIONS = {
    "trial_type": {"Description": "The event type, as detected by gazed during the recording"},
    "message": {"Description": "The name of the event's zone, area or alert rule"},
}
PHYSIO_EVENT_KINDS = ("fixation", "pursuit", "saccade", "blink")

Sidecar = dict[str, object]


def make_run_name(subject: str, task_label: str, run_index: int | None) -> str:
    for entity_name, label in (("subject", subject), ("task", task_label)):
        if not re.fullmatch("[0-9A-Za-z]{1,60}", label):
            raise GazedError(f"invalid {entity_name} {label[:70]!r}: BIDS allows only letters and digits, such as 01")
    if run_index is not None and run_index < 0:
        raise GazedError(f"invalid run {run_index}: it must be a non-negative integer")
    return f"sub-{subject}_task-{task_label}" + ("" if run_index is None else f"_run-{run_index}")


def select_screen(rig: Rig, name: str | None) -> Surface | None:
    """Return the screen `name`, which defaults to the rig's only surface.

    A result of None means that gaze is exported as angles.
    """
    screens_by_name = {surface.name: surface for surface in rig.surfaces if surface.size_px}
    if name is None:
        return rig.surfaces[0] if screens_by_name and len(rig.surfaces) == 1 else None
    if name not in screens_by_name:
        raise GazedError(
            f"the rig has no surface {name!r} with a size_px; it has: {', '.join(screens_by_name) or 'none'}"
        )
    return screens_by_name[name]


def export_bids(
    recording: RecordingReader,
    messages: Iterable[tuple[str, Any]],
    dataset_directory: Path,
    run_name: str,
    screen: Surface | None,
) -> None:
    """Export `messages`, which are decoded as `BIDS_MESSAGE_TYPES`. No existing file is modified."""
    run_directory = dataset_directory / run_name.partition("_")[0] / "beh"
    if any(run_directory.glob(f"{run_name}_events.*")) or any(run_directory.glob(f"{run_name}_recording-*")):
        raise GazedError(f"{dataset_directory}: already contains {run_name}; specify another subject, task or run")
    new_directories = [directory for directory in (run_directory, *run_directory.parents) if not directory.exists()]
    try:
        run_directory.mkdir(parents=True, exist_ok=True)
        _write_run(recording, messages, run_directory / run_name, screen)
    except BaseException:
        for directory in new_directories:
            with suppress(OSError):
                directory.rmdir()
        raise
    if not (dataset_directory / "dataset_description.json").exists():
        write_json(dataset_directory / "dataset_description.json", DATASET_DESCRIPTION)
    if not any(dataset_directory.glob("README*")):
        with write_atomically(dataset_directory / "README") as temporary_path:
            temporary_path.write_text(DATASET_README)


class _RunFiles:
    """Creates the files of a run. All are closed before any is renamed, so a full disk leaves no partial run."""

    def __init__(self, path_stem: Path, stack: ExitStack) -> None:
        self._stem = path_stem
        self._pending_renames = stack.enter_context(ExitStack())
        self._open_files = stack.enter_context(ExitStack())

    def create_temporary_path(self, suffix: str) -> Path:
        path = self._stem.with_name(f"{self._stem.name}_{suffix}")
        return self._pending_renames.enter_context(write_atomically(path))

    def open_compressed_table(self, suffix: str) -> TextIO:
        file = self._open_files.enter_context(self.create_temporary_path(suffix).open("wb"))
        gzip_file = gzip.GzipFile("", "wb", 1, file, mtime=0)  # BIDS recommends no file name or time in the header
        return self._open_files.enter_context(io.TextIOWrapper(gzip_file, "utf-8", newline="\n"))

    def write_sidecar(self, suffix: str, sidecar: Sidecar) -> None:
        self.create_temporary_path(suffix).write_bytes(encode_indented_json(sidecar))


class _PhysioWriter:
    """Writes one row per tick to each eye's file, and a row of missing values for each dropped frame."""

    def __init__(self, recording: RecordingReader, screen: Surface | None, files: Sequence[TextIO]) -> None:
        self.first_time_s: float | None = None
        self.last_time_s = 0.0
        self._recording = recording
        self._screen = screen
        self._files = files
        screen_rig = screen and msgspec.structs.replace(recording.header.rig, surfaces=(screen,))
        self._intersector = screen_rig and SurfaceIntersector(screen_rig)
        self._screen_centre_mm = screen.point_mm(0.5, 0.5).tolist() if screen else []
        self._distance_sum_mm = 0.0
        self._ray_count = 0

    def write_sample(self, sample: Sample) -> None:
        if self.first_time_s is None:
            self.first_time_s = self.last_time_s = sample.time_s
        self._write_dropped_frames(self.last_time_s - self.first_time_s, sample.time_s - self.last_time_s)
        self.last_time_s = sample.time_s
        time_ms = 1000 * (sample.time_s - self.first_time_s)
        left_diameter_mm, right_diameter_mm = sample.left.pupil_diameter_mm, sample.right.pupil_diameter_mm
        mean_diameter_mm = (
            (left_diameter_mm + right_diameter_mm) / 2
            if left_diameter_mm and right_diameter_mm
            else left_diameter_mm or right_diameter_mm
        )
        rays: tuple[EyeSample | Sample, ...] = (sample.left, sample.right, sample)
        for file, ray, diameter_mm in zip(
            self._files, rays, (left_diameter_mm, right_diameter_mm, mean_diameter_mm), strict=True
        ):
            diameter_text = f"{diameter_mm:.3f}" if diameter_mm else MISSING_VALUE
            file.write(f"{time_ms:.3f}\t{self._format_coordinates(ray)}\t{diameter_text}\n")
        if self._screen and sample.origin_mm:
            self._distance_sum_mm += math.dist(sample.origin_mm, self._screen_centre_mm)
            self._ray_count += 1

    def make_eye_sidecar(self, recorded_eye: str) -> Sidecar:
        if self._screen:
            x_description, y_description = "From the screen's left edge", "From the screen's top edge"
        else:
            x_description = "Yaw from the rig's -z axis, positive to the subject's right"
            y_description = "Pitch, positive upwards"
        unit = "pixel" if self._screen else "degree"
        header = self._recording.header
        return {
            "Manufacturer": "gazed",
            "SoftwareVersions": header.version,
            "SamplingFrequency": round(header.rate_hz, 3),
            "StartTime": 0,
            "PhysioType": "eyetrack",
            "RecordedEye": recorded_eye,
            "SampleCoordinateSystem": "gaze-on-screen" if self._screen else "gaze-in-world",
            "RawDataFilters": "none",
            "Columns": ["timestamp", "x_coordinate", "y_coordinate", "pupil_size"],
            "timestamp": {"Description": "Mid-exposure time, relative to the first sample", "Units": "ms"},
            "x_coordinate": {"Description": x_description, "Units": unit},
            "y_coordinate": {"Description": y_description, "Units": unit},
            "pupil_size": {"Description": "Pupil diameter", "Units": "mm"},
        }

    def make_screen_metadata(self) -> Sidecar:
        if not self._screen:
            return {}
        distance_m = round(self._distance_sum_mm / self._ray_count / 1000, 3) if self._ray_count else MISSING_VALUE
        presentation_metadata = {
            "ScreenDistance": distance_m,
            "ScreenOrigin": ["top", "left"],
            "ScreenResolution": self._screen.size_px,
            "ScreenSize": [round(math.hypot(*edge_mm) / 1000, 4) for edge_mm in self._screen.edges_mm],
        }
        return {"StimulusPresentation": presentation_metadata}

    def _write_dropped_frames(self, gap_start_s: float, gap_duration_s: float) -> None:
        if gap_duration_s > MAX_GAP_S:
            raise GazedError(f"{self._recording.path}: has a gap of {gap_duration_s:.0f} s; the export allows one day")
        period_count = round(gap_duration_s * self._recording.header.rate_hz)
        for index in range(1, period_count):
            time_ms = 1000 * (gap_start_s + gap_duration_s * index / period_count)
            for file in self._files:
                file.write(f"{time_ms:.3f}\t{MISSING_VALUE}\t{MISSING_VALUE}\t{MISSING_VALUE}\n")

    def _format_coordinates(self, ray: EyeSample | Sample) -> str:
        if ray.origin_mm and ray.direction:
            if not self._intersector:
                return "{:.3f}\t{:.3f}".format(*direction_to_angles_deg(ray.direction))
            if (hit := self._intersector.intersect_ray(ray.origin_mm, ray.direction)) and hit.position_px:
                return "{:.2f}\t{:.2f}".format(*hit.position_px)
        return f"{MISSING_VALUE}\t{MISSING_VALUE}"


def _write_run(
    recording: RecordingReader, messages: Iterable[tuple[str, Any]], path_stem: Path, screen: Surface | None
) -> None:
    with ExitStack() as stack, EventIntervalStore() as interval_store:
        run_files = _RunFiles(path_stem, stack)
        table_files = [run_files.open_compressed_table(f"recording-{label}_physio.tsv.gz") for label in RECORDED_EYES]
        physio_writer = _PhysioWriter(recording, screen, table_files)
        for topic, message in messages:
            if topic == SAMPLE_TOPIC:
                physio_writer.write_sample(message)
            else:
                interval_store.add_event(message)
        if (first_time_s := physio_writer.first_time_s) is None:
            raise GazedError(f"{recording.path}: contains no samples")
        for label, recorded_eye in RECORDED_EYES.items():
            run_files.write_sidecar(f"recording-{label}_physio.json", physio_writer.make_eye_sidecar(recorded_eye))
        intervals = [
            interval._replace(start_s=interval.start_s - first_time_s)
            for interval in interval_store.iterate_intervals(first_time_s, physio_writer.last_time_s)
        ]
        whole_run = EventInterval(0.0, physio_writer.last_time_s - first_time_s, "recording", "", False, None)
        _write_event_files(run_files, [whole_run, *intervals], physio_writer.make_screen_metadata())


def _write_event_files(run_files: _RunFiles, intervals: Sequence[EventInterval], screen_metadata: Sidecar) -> None:
    """Write eye movements to the physioevents file, with onsets in ms, and all other intervals to the events file."""
    if rows := [_format_event_row(interval, 1000) for interval in intervals if interval.kind in PHYSIO_EVENT_KINDS]:
        run_files.open_compressed_table("recording-eye3_physioevents.tsv.gz").writelines(rows)
        columns = {"Columns": ["onset", "duration", *EVENT_COLUMN_DESCRIPTIONS], "OnsetSource": "timestamp"}
        run_files.write_sidecar("recording-eye3_physioevents.json", {**columns, **EVENT_COLUMN_DESCRIPTIONS})
    rows = [_format_event_row(interval, 1) for interval in intervals if interval.kind not in PHYSIO_EVENT_KINDS]
    header_row = "onset\tduration\ttrial_type\tmessage\n"
    run_files.create_temporary_path("events.tsv").write_text(header_row + "".join(rows), "utf-8")
    run_files.write_sidecar("events.json", {**EVENT_COLUMN_DESCRIPTIONS, **screen_metadata})


def _format_event_row(interval: EventInterval, onset_units_per_s: int) -> str:
    # Quotes, tabs, line breaks and control characters would corrupt the TSV row.
    name = re.sub(r"[\s\x00-\x1f]+", " ", interval.name.replace('"', "'")).strip() or MISSING_VALUE
    onset = onset_units_per_s * interval.start_s
    return f"{onset:.4f}\t{interval.duration_s:.4f}\t{interval.kind}\t{escape_formula(name)}\n"
