"""Generates the input files of `command-time` and `recording-time`, in a process that `command_runner` starts.

usage: python -m benchmarks.speed.command_inputs DIRECTORY KIND COUNT
"""

import functools
import itertools
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import cv2
import msgspec

from firmware_tools.adaptation.dataset import CropRecord, EyeLabel, PersonDirectory
from gazed.attention.settings import AttentionSettings
from gazed.attention.stage import Attention
from gazed.camera.frame import Frame
from gazed.examples import KIOSK_RIG
from gazed.imaging.patches import crop_window
from gazed.numeric.arrays import GreyImage
from gazed.pipeline.tracker import Tracker
from gazed.recording.format import FEATURES_TOPIC, SAMPLE_TOPIC, encode_features
from gazed.simulator.person import random_person
from gazed.simulator.scene import Actor, Simulator
from gazed.simulator.stories import seated
from gazed.simulator.story import Story
from tests.rig_calibration.scene import TRUE_RIG, render_calibration_images
from tests.support.feature_files import RATE_HZ, write_features, write_targets
from tests.support.recording_builder import START_TIME_S, close_writer, open_writer
from tests.support.subjects import KIOSK, NINE_TARGETS_MM

TARGET_COUNT = len(NINE_TARGETS_MM)
RENDERED_FRAMES_PER_TARGET = 6  # longer inputs repeat these frames
EYE_CROP_RADIUS_PX = 80
CROP_SUBJECT_COUNT = 5
FEATURE_NOISE_PX = 0.03
RECORDING_LOOP_S = 10  # a recording repeats the tracker's results of this interval
MAX_QUEUE_DELAY_S = 30  # the writer discards messages if its queue grows much longer

Item = TypeVar("Item")


def cycle_items(source_items: Iterable[Item], item_count: int) -> Iterator[Item]:
    return itertools.islice(itertools.cycle(source_items), item_count)


@functools.cache
def render_frames_by_target() -> list[list[Frame]]:
    simulator = Simulator(KIOSK, actors=[Actor(random_person(1), Story(seated(KIOSK)))])
    frames_by_target = []
    for target_index, target_mm in enumerate(NINE_TARGETS_MM):
        simulator.look_at(target_mm)
        times_s = [target_index + index / RATE_HZ for index in range(RENDERED_FRAMES_PER_TARGET)]
        frames_by_target.append([simulator.render(time_s) for time_s in times_s])
    return frames_by_target


def extract_eye_crops() -> list[tuple[GreyImage, CropRecord]]:
    tracker = Tracker(KIOSK)
    crops = []
    for frame in itertools.chain(*render_frames_by_target()):
        result = tracker.process_frame(frame)
        tracker.update_models(result)
        assert result.head, f"no head was detected at {frame.time_s} s"
        region = result.head.left
        image, left_px, top_px = crop_window(frame.pixels, region.x, region.y, EYE_CROP_RADIUS_PX)
        crop_record = CropRecord(
            eye="left",
            label=EyeLabel("open"),
            centre_px=(region.x - left_px, region.y - top_px),
            px_per_mm=region.px_per_mm,
            angle_deg=region.angle_deg,
        )
        crops.append((image, crop_record))
    return crops


def iterate_target_images(frame_count: int) -> Iterator[GreyImage]:
    """Yield `frame_count` images, divided equally among the targets. A repeated image is the same object."""
    for frames in render_frames_by_target():
        yield from cycle_items([frame.pixels[:, :] for frame in frames], frame_count // TARGET_COUNT)


def write_images(directory: Path, images: Iterable[GreyImage]) -> None:
    """Write numbered PNG files. A repeated image object becomes a hard link to its first file."""
    directory.mkdir()
    first_paths: dict[int, Path] = {}
    for index, image in enumerate(list(images)):  # the list keeps every image alive, so no `id` is reused
        path = directory / f"{index}.png"
        if first_paths.setdefault(id(image), path) == path:
            cv2.imwrite(str(path), image)
        else:
            path.hardlink_to(first_paths[id(image)])


def write_video(directory: Path, frame_count: int) -> None:
    fourcc = cv2.VideoWriter.fourcc(*"MJPG")
    writer = cv2.VideoWriter(str(directory / "video.avi"), fourcc, RATE_HZ, KIOSK.camera.size_px, False)
    for image in iterate_target_images(frame_count):
        writer.write(image)
    writer.release()
    write_targets(directory / "targets.csv", NINE_TARGETS_MM, frame_count // TARGET_COUNT)


def write_frame_images(directory: Path, frame_count: int) -> None:
    write_images(directory / "frames", iterate_target_images(frame_count))


def write_feature_table(directory: Path, frame_count: int) -> None:
    write_features(directory, NINE_TARGETS_MM, frame_count // TARGET_COUNT, noise_px=FEATURE_NOISE_PX)


def write_eye_images(directory: Path, image_count: int) -> None:
    write_images(directory / "images", cycle_items((image for image, _ in extract_eye_crops()), image_count))


def write_face_images(directory: Path, image_count: int) -> None:
    images = (frames[0].pixels[:, :] for frames in render_frames_by_target())
    write_images(directory / "images", cycle_items(images, image_count))


def write_crop_dataset(directory: Path, crop_count: int) -> None:
    subject_directories = [
        PersonDirectory(directory / "crops", f"person{index}") for index in range(CROP_SUBJECT_COUNT)
    ]
    for subject, (image, crop_record) in zip(
        itertools.cycle(subject_directories), cycle_items(extract_eye_crops(), crop_count)
    ):
        subject.add_crop(image, crop_record)


def write_board_images(directory: Path, image_count: int) -> None:
    render_calibration_images(TRUE_RIG, directory, 0, image_count, image_count)


def write_rig(directory: Path, surface_count: int) -> None:
    """Write the example kiosk rig with `surface_count - 1` further copies of its screen."""
    screen_table = msgspec.toml.decode(KIOSK_RIG.read_text())["surfaces"][0]
    toml_sections = [KIOSK_RIG.read_text()]
    for index in range(1, surface_count):
        surface = screen_table | {"name": f"s{index}"}
        toml_sections.append("[[surfaces]]\n" + "".join(f"{key} = {value!r}\n" for key, value in surface.items()))
    (directory / "rig.toml").write_text("\n".join(toml_sections))


def write_simulator_config(directory: Path, _duration_s: int) -> None:
    (directory / "gazed.toml").write_text('source = "simulator"\n')


def write_recording(directory: Path, duration_min: int) -> None:
    simulator = Simulator(KIOSK)
    tracker = Tracker(KIOSK)
    ticks = []
    for index in range(RATE_HZ * RECORDING_LOOP_S):
        result = tracker.process_frame(simulator.render(index / RATE_HZ, index))
        tracker.update_models(result)
        ticks.append((result.sample, encode_features(result.head, result.eyes)))
    writer = open_writer(directory)
    attention = Attention(KIOSK, AttentionSettings())
    for index, (sample, features) in enumerate(cycle_items(ticks, 60 * RATE_HZ * duration_min)):
        sample.frame = index
        sample.time_s = START_TIME_S + index / RATE_HZ
        writer.enqueue_message(FEATURES_TOPIC, sample.time_s, features)
        writer.enqueue_message(SAMPLE_TOPIC, sample.time_s, msgspec.json.encode(sample))
        for event in attention.step(sample):
            writer.enqueue_message(event.topic, sample.time_s, msgspec.json.encode(event))
        while writer.get_queue_delay_s(sample.time_s) > MAX_QUEUE_DELAY_S:
            time.sleep(0.01)
    close_writer(writer)


INPUT_WRITERS: dict[str, Callable[[Path, int], None]] = {
    "video": write_video,
    "frames": write_frame_images,
    "features": write_feature_table,
    "eye_images": write_eye_images,
    "face_images": write_face_images,
    "crops": write_crop_dataset,
    "boards": write_board_images,
    "surfaces": write_rig,
    "simulator_config": write_simulator_config,
    "recording": write_recording,
}


def main() -> None:
    directory, input_kind, item_count = sys.argv[1:]
    cv2.setNumThreads(1)
    Path(directory).mkdir(parents=True)
    INPUT_WRITERS[input_kind](Path(directory), int(item_count))


if __name__ == "__main__":
    main()
