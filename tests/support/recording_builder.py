"""Builds recordings of a scripted subject without a daemon."""

import time

import msgspec

from gazed import __version__
from gazed.attention.settings import AttentionSettings
from gazed.messages import Sample
from gazed.pipeline.tracker import TrackerSettings
from gazed.protocol.commands import Area, SetAreas
from gazed.recording import export_bids
from gazed.recording.format import COMMAND_TOPIC, SAMPLE_TOPIC, RecordedCommand, RecordingHeader
from gazed.recording.reader import RecordingReader
from gazed.recording.writer import RecordingWriter
from tests.support.sample_builder import CABIN, KIOSK, ScriptedSubject

INJECTION_NAME = '=1+1 <script>alert("x")</script>\tand a tab'
START_TIME_S = 1000.0
START_WALL_TIME_S = 1.8e9
MAX_QUEUE_DELAY_S = 60  # of scripted time; keeps the writer's queue below its size limit


def open_writer(directory, rig=KIOSK, start_time_s=START_TIME_S, keep_free_bytes=0, frames=False):
    header = RecordingHeader(
        version=__version__,
        start_s=start_time_s,
        wall_s=START_WALL_TIME_S,
        rate_hz=60,
        frames=frames,
        rig=rig,
        tracker=TrackerSettings(),
        attention=AttentionSettings(),
    )
    return RecordingWriter(directory, "recording", header, keep_free_bytes)


def close_writer(writer):
    """Wait until `writer` has finished without an error, and return the path of its file."""
    writer.close()
    writer.closed.result()
    assert writer.error_message is None
    return writer.path


def enqueue_sample(writer, frame_index):
    time_s = START_TIME_S + frame_index / 60
    writer.enqueue_message(SAMPLE_TOPIC, time_s, msgspec.json.encode(Sample(time_s=time_s, frame=frame_index)))


def enqueue_command(writer, command, frame_index, time_s):
    params = msgspec.to_builtins(command)
    recorded_command = RecordedCommand(frame_index, time_s, params.pop("method"), params)
    writer.enqueue_message(COMMAND_TOPIC, time_s, msgspec.json.encode(recorded_command))


def write_recording(subject, directory, is_recorded=lambda time_s: True):
    """Record the samples, events and commands of a ScriptedSubject whose timestamps satisfy `is_recorded`."""
    writer = open_writer(directory, subject.attention.rig)
    pending_events = subject.events[::-1]
    time_s = START_TIME_S
    for index, stage_input in enumerate(subject.inputs):
        if not isinstance(stage_input, Sample):
            if is_recorded(time_s):
                enqueue_command(writer, stage_input, index, time_s)
            continue
        time_s = stage_input.time_s
        stage_input.frame = index
        messages = [(SAMPLE_TOPIC, stage_input)]
        while pending_events and pending_events[-1].time_s <= time_s:
            event = pending_events.pop()
            messages.append((event.topic, event))
        if is_recorded(time_s):
            for topic, message in messages:
                writer.enqueue_message(topic, time_s, msgspec.json.encode(message))
        while writer.get_queue_delay_s(time_s) > MAX_QUEUE_DELAY_S:
            time.sleep(0.01)
    return close_writer(writer)


def read_frame_indices(recording):
    return [sample.frame for _, sample in recording.read_messages({SAMPLE_TOPIC: Sample})]


def export_to_bids(recording_path, dataset_directory, subject="01"):
    recording = RecordingReader(recording_path)
    messages = recording.read_messages(export_bids.BIDS_MESSAGE_TYPES)
    run_name = export_bids.make_run_name(subject, "gaze", None)
    screen = export_bids.select_screen(recording.header.rig, None)
    export_bids.export_bids(recording, messages, dataset_directory, run_name, screen)


def build_driver_scenario():
    """Return a driver after 20 s of glances: road 4 s, left mirror 1 s, road 4 s, lap 3.5 s, road 3.5 s with a blink,
    cluster 1 s, road 3 s.
    """
    driver = ScriptedSubject(CABIN, profile="standard")
    for zone, duration_s in (("road", 4), ("left_mirror", 1), ("road", 4), ("lap", 3.5), ("road", 2)):
        driver.look_at(zone, duration_s)
    driver.close_eyes(0.2)
    driver.hold_gaze(1.3)
    driver.look_at("cluster", 1)
    driver.look_at("road", 3)
    return driver


def build_kiosk_scenario():
    """Return a subject after 8 s: gaze on the left area for 3 s (a selection), a blink, the right area for 1.8 s,
    absence for 2 s, and the screen centre for 1 s.
    """
    subject = ScriptedSubject(KIOSK)
    areas = (Area(INJECTION_NAME, 0.1, 0.1, 0.3, 0.3, dwell_s=1.0), Area("right", 0.6, 0.6, 0.3, 0.3))
    subject.apply_command(SetAreas(areas))
    subject.look_at(subject.get_surface_angles_deg("screen", (0.25, 0.25)), 3)
    subject.close_eyes(0.2)
    subject.look_at(subject.get_surface_angles_deg("screen", (0.75, 0.75)), 1.8)
    subject.leave_view(2)
    subject.look_at("screen", 1)
    return subject
