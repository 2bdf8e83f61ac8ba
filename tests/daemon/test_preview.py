import base64
import json

import cv2
import numpy as np
import pytest
import zmq

from gazed.daemon.handlers import preview as preview_module
from gazed.daemon.handlers.preview import copy_eye, copy_scene
from gazed.eyes.features import EyeRegion
from tests.support.client_process import SLOW_SIMULATOR_ARGUMENTS
from tests.support.daemon_process import wait_until


def decode_image(preview_image):
    return cv2.imdecode(np.frombuffer(base64.b64decode(preview_image["jpeg"]), np.uint8), cv2.IMREAD_GRAYSCALE)


def test_preview_returns_new_frame_per_call_and_is_never_published(start_daemon):
    daemon = start_daemon(*SLOW_SIMULATOR_ARGUMENTS)
    subscriber = daemon.connect(zmq.SUB, daemon.publish_endpoint)
    subscriber.subscribe("")
    assert not daemon.call("status")["watched"]

    def get_preview_with_glints():
        preview = daemon.call("preview")
        return preview if preview["eyes"].get("left", {}).get("features", {}).get("glints") else None

    preview = wait_until(get_preview_with_glints)
    assert decode_image(preview["scene"]).shape == (400, 640)
    preview_image = preview["eyes"]["left"]["picture"]
    glint = preview["eyes"]["left"]["features"]["glints"][0]
    eye_image = decode_image(preview_image)
    glint_level = eye_image[round(glint["y"] - preview_image["top_px"]), round(glint["x"] - preview_image["left_px"])]
    assert glint_level > np.percentile(eye_image, 95)
    assert daemon.call("preview")["time_s"] > preview["time_s"]

    messages = []
    while not any(message.startswith(b"status ") and json.loads(message[7:])["watched"] for message in messages):
        daemon.call("preview")
        while subscriber.poll(0):
            messages.append(subscriber.recv())
    assert not any(b"jpeg" in message for message in messages)


def test_preview_without_frames_times_out_and_clears_watched(harness_factory, no_camera_config, monkeypatch):
    monkeypatch.setattr(preview_module, "FRAME_TIMEOUT_S", 0.05)
    harness = harness_factory(no_camera_config)
    assert "no frames" in harness.get_error_message("preview")
    assert not harness.call("status")["watched"]


def test_daemon_stops_cleanly_with_pending_preview(start_daemon, no_camera_config):
    daemon = start_daemon("--config", no_camera_config)
    socket = daemon.connect(zmq.REQ, daemon.control_endpoint)
    socket.send_json({"jsonrpc": "2.0", "id": 1, "method": "preview"})
    wait_until(lambda: daemon.call("status")["watched"])
    assert daemon.stop() == 0
    assert b"no frames" in daemon.receive(socket)


@pytest.mark.parametrize("shape", [(16, 16), (800, 1280), (2160, 3840), (3840, 2160)])
def test_preview_copies_are_bounded_in_size_and_independent_of_frame_buffer(shape):
    frame = np.full(shape, 7, np.uint8)
    regions = [EyeRegion(shape[1] / 2, shape[0] / 2, 30), EyeRegion(-50, 1e5, 4)]
    scene_image = copy_scene(frame)
    eyes = [copy_eye(frame, region) for region in regions]
    frame[:] = 0
    assert max(scene_image.jpeg.shape) <= 640
    assert all(max(eye.jpeg.shape) <= 258 for eye in eyes)
    assert all(preview_image.jpeg.min() == 7 for preview_image in (scene_image, *eyes))
