"""The data that the steps of one frame's solve share, separated into input, state, scratch and output."""

from typing import Annotated, NamedTuple

from gazed.gaze.pccr.distance_filter import DistanceFilterState, GlintDistance
from gazed.gaze.pccr.eye_model import PARAMETER_COUNT
from gazed.gaze.pccr.forward_model import EyeLinearization
from gazed.gaze.pccr.geometry import RigGeometry
from gazed.gaze.pccr.glint_matching import GlintMatchingProblem
from gazed.gaze.pccr.least_squares import PoseLeastSquares
from gazed.gaze.pccr.measurement import EyeMeasurement, FrameMeasurement
from gazed.gaze.pccr.observation import EyeObservation
from gazed.gaze.pccr.records import TypedRecord
from gazed.numeric.arrays import FloatArray
from gazed.rig import MAX_LEDS


class SolverConfig(TypedRecord):
    """The solver's configuration, which is read-only during a solve. The flags are those of `EyeModelOptions`."""

    estimates_pupil_diameter: bool
    uses_listing_law: bool
    uses_head_roll: bool
    uses_eye_spacing: bool
    gravity: Annotated[FloatArray, 3]  # a unit vector, or zero to disable counter-roll
    parameters: Annotated[FloatArray, (2, PARAMETER_COUNT)]  # of the left and the right eye


class BinocularState(TypedRecord):
    """State of both eyes that persists between frames."""

    distance: DistanceFilterState
    roll_offset_rad: float  # roll of the interocular axis minus the head tracker's roll


class MonocularState(TypedRecord):
    """State of one eye that persists between frames. Positions are in normalized image coordinates."""

    was_solved: bool  # in the previous frame
    time_since_solved_s: float
    axis_history_length: int  # number of consecutive solved frames in `axis_history_rad`
    axis_history_rad: Annotated[FloatArray, (2, 2)]  # yaw and pitch of the optical axis, newest frame first
    pupil_diameter_mm: float
    last_pupil_centre: Annotated[FloatArray, 2]
    eyeball_offset: Annotated[FloatArray, 2]  # of the centre of rotation from the centre of the eye region
    mean_glint_residuals: Annotated[FloatArray, (MAX_LEDS, 2)]  # exponential moving average
    noise_scale: float  # ratio of the actual feature noise to the sigma that the extractor reports
    noise_sample_count: float


class MonocularWorkspace(TypedRecord):
    """Scratch memory of one eye. No value is carried over to the next frame."""

    matching_problem: GlintMatchingProblem
    initial_glint_count: int  # before outlier rejection
    linearization: EyeLinearization
    has_initial_projection: bool  # whether glint matching has left the current pose's projection in `linearization`
    least_squares: PoseLeastSquares
    glint_distance: GlintDistance


class BinocularWorkspace(TypedRecord):
    predicted_distance: DistanceFilterState  # the filter's state before this frame's measurements


class EyeContext(NamedTuple):
    measurement: EyeMeasurement
    state: MonocularState
    workspace: MonocularWorkspace
    observation: EyeObservation  # output


class SolveContext(NamedTuple):
    geometry: RigGeometry
    config: SolverConfig
    frame: FrameMeasurement
    state: BinocularState
    workspace: BinocularWorkspace
    eyes: tuple[EyeContext, EyeContext]  # left and right
