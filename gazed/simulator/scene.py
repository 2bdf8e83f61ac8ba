"""Render the camera image of a scene with simulated subjects at any time, and report its ground truth."""

import dataclasses
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import msgspec
import numpy as np

from gazed.camera.frame import Frame
from gazed.messages import BoundedVector
from gazed.numeric.arrays import FloatArray
from gazed.numeric.rotation import compute_head_rotation
from gazed.rig import Camera, Rig
from gazed.simulator.eye.eyeball import SimulatedEyePose, compute_visual_axis
from gazed.simulator.eye.glasses import Glasses, render_glasses
from gazed.simulator.eye.tracer import SimulatedEye, render_eye
from gazed.simulator.eye.view import RenderWindow, SceneLighting
from gazed.simulator.head_mesh import NECK_PIVOT_MM
from gazed.simulator.person import SimulatedPerson, random_person
from gazed.simulator.rasterizer import MeshRasterizer
from gazed.simulator.sensor import SimulatedImageSensor
from gazed.simulator.stories import compute_nominal_head_position_mm, make_browsing_story, seated
from gazed.simulator.story import EyeMovementKind, Posture, Script, Story
from gazed.simulator.textures import generate_noise_field

NOMINAL_EXPOSURE_S = 0.002  # exposes a face at the nominal head position correctly, at full LED power and a gain of 1
INDOOR_AMBIENT = 0.08
DAYLIGHT_AMBIENT = 0.9  # the default for a rig without LEDs
BACKGROUND_LED_FRACTION = 0.06  # LED irradiance on the background, relative to the nominal head position
MIN_FACING_COSINE = math.cos(math.radians(85))
MIN_EYE_DEPTH_MM = 90.0
GLASSES_MARGIN_MM = 11.0  # horizontal margin around a lens, which contains the bridge and the hinge
TORSO_YAW_FRACTION, TORSO_ROLL_FRACTION = 0.3, 0.8  # of the head's angles
MAX_TARGET_OVERRIDES = 16


@dataclass(frozen=True)
class Actor:
    """A simulated subject and the script that animates it."""

    person: SimulatedPerson
    script: Script


class Truth(msgspec.Struct, frozen=True):
    time_s: float
    actor: int  # index of the actor
    head_mm: BoundedVector
    yaw_deg: float
    pitch_deg: float
    roll_deg: float
    target_mm: BoundedVector
    origin_mm: BoundedVector  # midpoint between the centres of corneal curvature
    direction: BoundedVector  # unit vector from `origin_mm` to `target_mm`
    openness: float
    movement: EyeMovementKind


class _ActorState(NamedTuple):
    actor_index: int
    person: SimulatedPerson
    posture: Posture


class _ActorRenderInputs(NamedTuple):
    actor_index: int
    person: SimulatedPerson
    posture: Posture
    eye_poses: list[SimulatedEyePose]
    lighting: SceneLighting


class Simulator:
    """A deterministic renderer: an image depends only on the seed, the time, `look_at` and the public attributes."""

    def __init__(self, rig: Rig, seed: int = 0, actors: Sequence[Actor] | None = None, glasses: bool = False) -> None:
        """If `actors` is None, create one actor from `seed` and `glasses`, with the script of `make_browsing_story`."""
        if actors is None:
            actors = [Actor(random_person(seed, glasses), make_browsing_story(rig, seed))]
        self.rig = rig
        self.actors = list(actors)
        self.led_powers = [1.0] * len(rig.leds)
        self.exposure_s = NOMINAL_EXPOSURE_S
        self.gain = 1.0
        # At the nominal exposure, an `ambient` or `sunlight` of 1 brings a white surface to full scale.
        self.ambient = INDOOR_AMBIENT if rig.leds else DAYLIGHT_AMBIENT
        self.sunlight = 0.0
        self.to_sun = (0.6, 0.48, -0.64)
        self.glint_gain = 1.0  # scales only the glints
        self.blur_px = 0.7
        self._target_overrides: deque[tuple[float, BoundedVector | None]] = deque(maxlen=MAX_TARGET_OVERRIDES)
        self._cache_key: object = None  # the inputs from which `_brightness` was rendered
        self._nominal_head_mm = compute_nominal_head_position_mm(rig)
        self._nominal_led_distances_mm = np.linalg.norm(rig.led_positions_mm - self._nominal_head_mm, axis=1)
        px_per_mm = rig.camera.focal_px[0] / math.dist(self._nominal_head_mm, rig.camera.position_mm)
        downscale_factor = math.ceil(px_per_mm)  # meshes are rasterized at up to one pixel per millimetre
        self._rasterizer = MeshRasterizer(rig.camera, downscale_factor)
        width, height = self._rasterizer.camera.size_px
        background_noise = generate_noise_field(np.random.default_rng(seed), (6, 4), (width, height))
        self._background_albedo = np.abs(0.5 + 0.1 * background_noise)
        self._brightness = np.empty((height * downscale_factor, width * downscale_factor), np.float32)
        self._sensor = SimulatedImageSensor(rig.camera.size_px, seed)

    def look_at(self, point_mm: Sequence[float] | FloatArray | None, time_s: float = -math.inf) -> None:
        """Override the gaze target of all actors with `point_mm`, starting at `time_s`.

        A `point_mm` of None restores their scripts.
        """
        target_mm = None if point_mm is None else tuple(np.asarray(point_mm, float).tolist())
        self._target_overrides.append((time_s, target_mm))

    def truth(self, time_s: float) -> Truth | None:
        """Return the ground truth of the first actor who is present at `time_s`, or None if the scene is empty."""
        actor_states = self._evaluate_scripts(time_s)
        if not actor_states:
            return None
        actor_index, person, posture = actor_states[0]
        eye_poses = person.compute_eye_poses(posture, self.rig.gravity)
        left_origin_mm, right_origin_mm = (
            compute_visual_axis(eye.eyeball, pose)[0] for eye, pose in zip(person.eyes, eye_poses, strict=True)
        )
        origin_mm = (left_origin_mm + right_origin_mm) / 2
        target_offset_mm = posture.target_mm - origin_mm
        return Truth(
            time_s=time_s,
            actor=actor_index,
            head_mm=posture.position_mm,
            yaw_deg=posture.yaw_deg,
            pitch_deg=posture.pitch_deg,
            roll_deg=posture.roll_deg,
            target_mm=posture.target_mm,
            origin_mm=tuple(origin_mm.tolist()),
            direction=tuple((target_offset_mm / np.linalg.norm(target_offset_mm)).tolist()),
            openness=posture.openness,
            movement=posture.movement,
        )

    def render(self, time_s: float, index: int = 0) -> Frame:
        """Return the frame at `time_s`, with the frame index `index`."""
        actor_states = self._evaluate_scripts(time_s)
        light_settings = *self.led_powers, self.ambient, self.sunlight, *self.to_sun, self.glint_gain
        cache_key = actor_states, light_settings, self.exposure_s, self.blur_px
        if cache_key != self._cache_key:  # in a static scene, only the sensor noise changes
            self._render_brightness(actor_states)
            self._cache_key = cache_key
        return Frame(self._sensor.capture_image(self._brightness, self.gain, time_s), time_s, index)

    def warm_up(self) -> None:
        """Render each actor once, so that JIT compilation does not delay the first frame in which it appears."""
        for actor in self.actors:
            Simulator(self.rig, actors=[Actor(actor.person, Story(seated(self.rig)))]).render(0.0)

    def _evaluate_scripts(self, time_s: float) -> list[_ActorState]:
        """Return the state of each actor who is present at `time_s`, with any gaze target override applied."""
        target_overrides = reversed(self._target_overrides.copy())  # copied, because another thread may call `look_at`
        override_target_mm = next((target_mm for start_s, target_mm in target_overrides if start_s <= time_s), None)
        actor_states = []
        for actor_index, actor in enumerate(self.actors):
            if posture := actor.script(time_s):
                if override_target_mm:
                    movement_kind: EyeMovementKind = "blink" if posture.movement == "blink" else "fixation"
                    posture = dataclasses.replace(posture, target_mm=override_target_mm, movement=movement_kind)
                actor_states.append(_ActorState(actor_index, actor.person, posture))
        return actor_states

    def _render_brightness(self, actor_states: list[_ActorState]) -> None:
        """Rasterize the meshes at low resolution, upsample them into `_brightness`, and ray-trace the eyes."""
        lighting = self._compute_lighting(self._nominal_head_mm)
        self._rasterizer.clear_buffers(
            self._background_albedo,
            BACKGROUND_LED_FRACTION * sum(lighting.led_intensities) + lighting.ambient + lighting.sun_intensity / 4,
        )
        actors = [
            _ActorRenderInputs(
                actor_index,
                person,
                posture,
                person.compute_eye_poses(posture, self.rig.gravity),
                self._compute_lighting(posture.position_mm),
            )
            for actor_index, person, posture in actor_states
        ]
        # Draw from back to front, because glasses are composited without a depth test.
        actors.sort(key=lambda actor: -math.dist(actor.posture.position_mm, self.rig.camera.position_mm))
        for actor in actors:
            self._rasterize_actor(actor)
        self._rasterizer.blur_image()
        cv2.resize(self._rasterizer.brightness, self._brightness.shape[::-1], dst=self._brightness)
        for actor in actors:
            for eye, pose in zip(actor.person.eyes, actor.eye_poses, strict=True):
                self._trace_eye(actor, eye, pose)

    def _compute_lighting(self, position_mm: BoundedVector | FloatArray) -> SceneLighting:
        """Return the intensities at `position_mm`, with inverse-square falloff, scaled by the exposure time."""
        led_positions_mm = self.rig.led_positions_mm
        exposure_scale = self.exposure_s / NOMINAL_EXPOSURE_S
        falloff = (self._nominal_led_distances_mm / np.linalg.norm(led_positions_mm - position_mm, axis=1)) ** 2
        return SceneLighting(
            leds_mm=led_positions_mm,
            led_intensities=exposure_scale * falloff * self.led_powers / max(len(led_positions_mm), 1),
            ambient=exposure_scale * self.ambient,
            sun_intensity=exposure_scale * self.sunlight,
            sun_direction=self.to_sun,
            glint_gain=self.glint_gain,
        )

    def _rasterize_actor(self, actor: _ActorRenderInputs) -> None:
        actor_index, person, posture, eye_poses, lighting = actor
        rasterizer = self._rasterizer
        head_rotation = eye_poses[0].head_rotation
        head_origin_mm = (eye_poses[0].centre_mm + eye_poses[1].centre_mm) / 2
        specular_coefficient = person.eyes[0].region.materials.skin_specular
        rasterizer.draw_mesh(
            person.head_mesh, head_rotation, head_origin_mm, lighting, specular_coefficient, actor_index
        )
        torso_rotation = compute_head_rotation(
            TORSO_YAW_FRACTION * posture.yaw_deg, 0, TORSO_ROLL_FRACTION * posture.roll_deg
        )
        torso_origin_mm = head_origin_mm + (head_rotation - torso_rotation) @ NECK_PIVOT_MM
        rasterizer.draw_mesh(person.torso_mesh, torso_rotation, torso_origin_mm, lighting, 0.0, actor_index)
        blur_sigma_px = self.blur_px / rasterizer.downscale_factor
        for eye, pose in zip(person.eyes, eye_poses, strict=True):
            if person.glasses and (window := _compute_glasses_window(rasterizer.camera, pose, person.glasses)):
                destination_view = _slice_window(rasterizer.brightness, window)
                # Contiguous like a ray-traced eye, so Numba compiles only one signature.
                patch = destination_view.copy()
                render_glasses(
                    patch, person.glasses, eye.side, pose, lighting, rasterizer.camera, window, blur_sigma_px
                )
                destination_view[:] = patch

    def _trace_eye(self, actor: _ActorRenderInputs, eye: SimulatedEye, pose: SimulatedEyePose) -> None:
        camera = self.rig.camera
        if not _is_facing_camera(camera, pose):
            return
        if visible_region := self._rasterizer.find_eye_window(actor.actor_index, eye.side):
            window, blend_weights = visible_region
            patch = render_eye(eye, pose, actor.lighting, camera, window, self.blur_px).brightness
            if glasses := actor.person.glasses:
                render_glasses(patch, glasses, eye.side, pose, actor.lighting, camera, window, self.blur_px)
            destination_view = _slice_window(self._brightness, window)
            destination_view += blend_weights * (patch - destination_view)


def _is_facing_camera(camera: Camera, pose: SimulatedEyePose) -> bool:
    """Return whether the eye's depth from `camera` exceeds `MIN_EYE_DEPTH_MM` and the head faces `camera`.

    The ray tracer requires the cosine of the facing angle to exceed `MIN_FACING_COSINE`.
    """
    offset_mm = pose.centre_mm - camera.position_mm
    return bool(
        offset_mm @ camera.axes[2] > MIN_EYE_DEPTH_MM
        and offset_mm @ pose.head_rotation[:, 2] > MIN_FACING_COSINE * math.hypot(*offset_mm)
    )


def _compute_glasses_window(camera: Camera, pose: SimulatedEyePose, glasses: Glasses) -> RenderWindow | None:
    """Return the bounding box of one half of `glasses` in the image, or None if it is not visible."""
    if not _is_facing_camera(camera, pose):
        return None
    half_width_mm = glasses.half_width_mm + GLASSES_MARGIN_MM
    half_height_mm = glasses.half_height_mm + glasses.frame_width_mm + 1
    corners_mm = np.array([(x * half_width_mm, y * half_height_mm, 0) for x in (-1, 1) for y in (-1, 1)])
    corners_mm += (0, glasses.centre_y_mm, -glasses.lens_z_mm)
    corners_px = camera.project_points(pose.centre_mm + corners_mm @ pose.head_rotation.T)
    left_px, top_px = np.clip(corners_px.min(0), 0, camera.size_px).astype(int).tolist()
    right_px, bottom_px = np.clip(corners_px.max(0) + 2, 0, camera.size_px).astype(int).tolist()
    return (
        RenderWindow(left_px, top_px, right_px - left_px, bottom_px - top_px)
        if right_px > left_px and bottom_px > top_px
        else None
    )


def _slice_window(image: FloatArray, window: RenderWindow) -> FloatArray:
    return image[window.top : window.top + window.height, window.left : window.left + window.width]
