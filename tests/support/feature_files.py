"""Writes a feature table and its targets file, as `gazed track`, `calibrate` and `validate` read them."""

from gazed.fileio.csv_table import write_table
from tests.support.subjects import SyntheticSubject

RATE_HZ = 60
POINT_COLUMNS = [f"{name}_{axis}" for name in ("pupil", "glint0", "glint1") for axis in "xy"]


def write_targets(path, targets_mm, frames_per_target):
    rows = [
        (index * frames_per_target, (index + 1) * frames_per_target - 1, *target_mm)
        for index, target_mm in enumerate(targets_mm)
    ]
    write_table(path, ["first_frame", "last_frame", "x_mm", "y_mm", "z_mm"], rows)


def write_features(directory, targets_mm, frames_per_target, noise_px=0.0, skipped=()):
    """Write features.csv and targets.csv for a subject at the example kiosk, without the frame indices in `skipped`."""
    subject = SyntheticSubject(noise_px=noise_px)

    def generate_rows():
        for target_index, target_mm in enumerate(targets_mm):
            exact_features = subject.compute_ground_truth(target_mm)[0]
            for frame_index in range(target_index * frames_per_target, (target_index + 1) * frames_per_target):
                for eye_name, eye in zip(("left", "right"), map(subject.add_noise, exact_features), strict=True):
                    if frame_index not in skipped:
                        coordinates = (value for point in (eye.pupil, *eye.glints) for value in (point.x, point.y))
                        yield frame_index, frame_index / RATE_HZ, eye_name, *coordinates

    write_table(directory / "features.csv", ["frame", "time_s", "eye", *POINT_COLUMNS], generate_rows())
    write_targets(directory / "targets.csv", targets_mm, frames_per_target)
