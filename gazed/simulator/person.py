"""The anatomy and appearance of a simulated subject."""

from dataclasses import dataclass

import numpy as np

from gazed.numeric.angles import Vector
from gazed.numeric.rotation import compute_head_rotation
from gazed.simulator.eye.eyeball import SimulatedEyePose, compute_eye_rotation, sample_eyeballs
from gazed.simulator.eye.glasses import Glasses, sample_glasses
from gazed.simulator.eye.region import sample_eye_region
from gazed.simulator.eye.tracer import EYE_CORNER_Z_MM, SimulatedEye
from gazed.simulator.head_mesh import MEAN_EYE_SPACING_MM, TriangleMesh, generate_head_mesh, generate_torso_mesh
from gazed.simulator.story import Posture

COUNTER_ROLL_GAIN = 0.1  # fraction of the head roll that ocular torsion compensates; the solver assumes the same value


@dataclass(frozen=True, eq=False)
class SimulatedPerson:
    eyes: tuple[SimulatedEye, SimulatedEye]  # left and right
    eye_spacing_mm: float
    head_mesh: TriangleMesh
    torso_mesh: TriangleMesh
    glasses: Glasses | None

    def compute_eye_poses(self, posture: Posture, gravity: Vector | None) -> list[SimulatedEyePose]:
        """Return the left and right eye poses. There is no ocular counter-roll if `gravity` is None."""
        head_rotation = compute_head_rotation(posture.yaw_deg, posture.pitch_deg, posture.roll_deg)
        torsion_deg = 0.0
        if gravity is not None:
            torsion_deg = COUNTER_ROLL_GAIN * float(np.degrees(head_rotation[:, 0] @ gravity / np.linalg.norm(gravity)))
        target_mm = np.array(posture.target_mm)
        poses = []
        for eye, sign in zip(self.eyes, (-1, 1), strict=True):
            # The head position is in the plane of the eye corners, in front of the centres of rotation.
            centre_mm = posture.position_mm + head_rotation @ (sign * self.eye_spacing_mm / 2, 0, EYE_CORNER_Z_MM)
            rotation = compute_eye_rotation(eye.eyeball, centre_mm, head_rotation, target_mm, torsion_deg)
            poses.append(
                SimulatedEyePose(centre_mm, head_rotation, rotation, posture.pupil_radius_mm, posture.openness)
            )
        return poses


def random_person(seed: int, glasses: bool = False) -> SimulatedPerson:
    """Generate the subject of `seed`. The anatomy does not depend on `glasses`."""
    rng = np.random.default_rng(seed)
    left_eyeball, right_eyeball = sample_eyeballs(rng)
    eye_region = sample_eye_region(rng, skin_albedo=rng.uniform(0.45, 0.7))
    eye_spacing_mm = float(np.clip(rng.normal(MEAN_EYE_SPACING_MM, 3), 56, 70))
    return SimulatedPerson(
        eyes=(SimulatedEye("left", left_eyeball, eye_region), SimulatedEye("right", right_eyeball, eye_region)),
        eye_spacing_mm=eye_spacing_mm,
        head_mesh=generate_head_mesh(rng, eye_region, eye_spacing_mm),
        torso_mesh=generate_torso_mesh(rng, eye_region.materials.skin_albedo),
        glasses=sample_glasses(rng) if glasses else None,
    )
