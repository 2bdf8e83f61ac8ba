"""Translate samples and events to Pupil datums, in the order that Pupil clients require."""

from collections import deque
from collections.abc import Iterator, Set

from gazed.bridge.pupil import datums
from gazed.bridge.pupil.datums import Datum
from gazed.bridge.pupil.scene_camera import VirtualSceneCamera
from gazed.messages import Sample
from gazed.numeric.angles import Vector
from gazed.protocol.events import Blink, Fixation

PSYCHOPY_DEFAULT_SURFACE_NAME = "psychopy_iohub_surface"
FIXATION_UPDATE_INTERVAL_S = 0.3  # matches Pupil's online fixation detector
GAZE_HISTORY_S = 0.3  # the maximum time span of an event's `base_data`


class PupilTranslator:
    """Translates messages to datums.

    Surface datums are computed only for topics that match `subscribed_prefixes`, which the caller updates.
    """

    def __init__(self, scene_camera: VirtualSceneCamera, subscribed_prefixes: Set[bytes]) -> None:
        self.scene_camera = scene_camera
        self._subscribed_prefixes = subscribed_prefixes
        # The most recent valid gaze ray, which is repeated with a confidence of 0 while there is no gaze.
        self._origin_mm: Vector = (0.0, 0.0, 600.0)
        self._direction: Vector = (0.0, 0.0, -1.0)
        self._gaze_history: deque[tuple[float, Datum]] = deque()  # pairs of daemon time and gaze datum
        self._active_fixation: Fixation | None = None
        self._last_fixation_update_s = 0.0
        self._unmapped_fixations: list[tuple[Fixation, Datum]] = []  # included in the next surface datums

    def translate_message(self, message: Sample | Fixation | Blink, clock_offset_s: float) -> Iterator[Datum]:
        """Yield the datums for `message`. `clock_offset_s` is Pupil time minus daemon time."""
        if isinstance(message, Sample):
            yield from self._translate_sample(message, clock_offset_s)
        elif isinstance(message, Blink):
            yield self._translate_blink(message, clock_offset_s)
        else:
            self._active_fixation = message if message.phase == "start" else None
            if not message.pursuit:
                yield self._translate_fixation(message, message.duration_s, clock_offset_s)

    def _translate_sample(self, sample: Sample, clock_offset_s: float) -> Iterator[Datum]:
        camera = self.scene_camera.rig.camera
        pupil_datums = []
        for eye_id, eye in enumerate((sample.right, sample.left)):
            datum_2d = datums.make_pupil_2d_datum(eye_id, eye, camera, sample.time_s + clock_offset_s)
            datum_3d = datums.make_pupil_3d_datum(datum_2d, eye, camera, datums.compute_confidence(sample))
            pupil_datums.append(datum_3d)
            yield from (datum_2d, datum_3d)

        if sample.origin_mm and sample.direction:
            self._origin_mm = sample.origin_mm
            self._direction = sample.direction
        gaze_datum = datums.make_gaze_datum(sample, self.scene_camera, self._origin_mm, self._direction, pupil_datums)
        yield gaze_datum
        self._gaze_history.append((sample.time_s, gaze_datum))
        while not 0 <= sample.time_s - self._gaze_history[0][0] <= GAZE_HISTORY_S:
            self._gaze_history.popleft()

        if fixation := self._active_fixation:
            if sample.run != fixation.run or not sample.direction:
                self._active_fixation = None
            elif sample.time_s - self._last_fixation_update_s >= FIXATION_UPDATE_INTERVAL_S:
                yield self._translate_fixation(fixation, sample.time_s - fixation.start_s, clock_offset_s)

        for published_name, surface_name in self._get_subscribed_surfaces().items():
            yield self._make_surface_datum(published_name, surface_name, gaze_datum)
        self._unmapped_fixations.clear()

    def _get_subscribed_surfaces(self) -> dict[str, str]:
        """Return the rig's surface name for each `surfaces.<published name>` topic that has a subscriber."""
        surface_names = {surface.name: surface.name for surface in self.scene_camera.rig.surfaces}
        if surface_names and f"surfaces.{PSYCHOPY_DEFAULT_SURFACE_NAME}".encode() in self._subscribed_prefixes:
            surface_names.setdefault(PSYCHOPY_DEFAULT_SURFACE_NAME, self.scene_camera.image_surface.name)
        return {
            published_name: surface_name
            for published_name, surface_name in surface_names.items()
            if f"surfaces.{published_name}".encode().startswith(tuple(self._subscribed_prefixes))
        }

    def _make_surface_datum(self, published_name: str, surface_name: str, gaze_datum: Datum) -> Datum:
        def map_to_surface(datum: Datum, origin_mm: Vector, direction: Vector) -> Datum:
            norm_pos = self.scene_camera.compute_norm_pos(surface_name, origin_mm, direction)
            return datums.make_on_surface_datum(datum, norm_pos)

        return {
            "topic": f"surfaces.{published_name}",
            "timestamp": gaze_datum["timestamp"],
            "name": published_name,
            **self.scene_camera.compute_homographies(surface_name, self._origin_mm),
            "gaze_on_surfaces": [map_to_surface(gaze_datum, self._origin_mm, self._direction)],
            "fixations_on_surfaces": [
                map_to_surface(datum, fixation.origin_mm, fixation.direction)
                for fixation, datum in self._unmapped_fixations
            ],
        }

    def _translate_fixation(self, fixation: Fixation, duration_s: float, clock_offset_s: float) -> Datum:
        end_s = fixation.start_s + duration_s
        base_data = [gaze_datum for time_s, gaze_datum in self._gaze_history if fixation.start_s <= time_s <= end_s]
        datum = {
            "topic": "fixations",
            "timestamp": fixation.start_s + clock_offset_s,
            "id": fixation.id,
            "method": "3d gaze",
            "duration": 1000 * duration_s,
            "dispersion": fixation.dispersion_deg,
            "confidence": sum(gaze_datum["confidence"] for gaze_datum in base_data) / max(len(base_data), 1),
            "base_data": base_data,
            **datums.make_gaze_position_fields(self.scene_camera, fixation.origin_mm, fixation.direction, fixation.hit),
        }
        self._last_fixation_update_s = end_s
        self._unmapped_fixations.append((fixation, datum))
        return datum

    def _translate_blink(self, blink: Blink, clock_offset_s: float) -> Datum:
        is_onset = blink.phase == "start"
        return {
            "topic": "blinks",
            "timestamp": blink.start_s + (0 if is_onset else blink.duration_s) + clock_offset_s,
            "type": "onset" if is_onset else "offset",
            "confidence": 0.0 if blink.lost else 1.0,
            "base_data": [datum for _, gaze_datum in self._gaze_history for datum in gaze_datum["base_data"]],
            "record": True,
        }
