"""Input size, output layout, loading and inference of the coarse and fine eye networks."""

import functools
import hashlib
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gazed.errors import GazedError
from gazed.numeric.arrays import FloatArray, GreyImage

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

DEFAULT_WEIGHTS_DIRECTORY = Path(__file__).with_name("weights")
WEIGHTS_FORMAT = "1"
# ONNX has no checksum, so the metadata holds the SHA-256 of the file with the placeholder substituted for the digest.
CHECKSUM_KEY = "gazed_sha256"
CHECKSUM_PLACEHOLDER = "0" * 64
# Side length of each network's input patch, once the image scale is known.
COARSE_FIELD_MM = 36.0
FINE_FIELD_MM = 20.0
LOG_SEVERITY_FATAL = 4
CORRUPT_WEIGHTS_MESSAGE = "the weights are corrupt; export the model again or reinstall gazed"
CPU_SYSFS_DIRECTORY = Path("/sys/devices/system/cpu")
RUNTIME_PROBE_SCRIPT = (
    "import sys, onnxruntime; onnxruntime.InferenceSession(sys.argv[1], None, ['CPUExecutionProvider'])"
)


class EyeNetworkOutput(NamedTuple):
    """One row of the ONNX output `readings`, in the pixels and axes of the input patch."""

    pupil_x: float
    pupil_y: float
    log_sigma: float
    log_radius: float  # of the circle with the pupil's area
    stretch_cos: float  # log(major / minor) / 2, as a vector at twice the angle of the major axis
    stretch_sin: float
    opening_mm: float
    centre_x: float  # midpoint of the eye corners
    centre_y: float
    log_px_per_mm: float
    axis_x: float  # components of the unit optical axis that are perpendicular to the camera ray
    axis_y: float
    axis_log_sigma: float
    pupil_visible_probability: float
    open_probability: float
    closed_probability: float
    unknown_probability: float


def embed_checksum(model_bytes: bytes) -> bytes:
    """Replace `CHECKSUM_PLACEHOLDER` in a serialized ONNX model with the model's SHA-256."""
    return model_bytes.replace(CHECKSUM_PLACEHOLDER.encode(), hashlib.sha256(model_bytes).hexdigest().encode())


def load_onnx_session(
    path: Path, providers: Sequence[str], weights_format: str, missing_hint: str
) -> "InferenceSession":
    """Return a single-threaded session for the model at `path`, after validating its format and checksum."""
    _check_runtime_with_offline_cpus(CPU_SYSFS_DIRECTORY)
    import onnxruntime  # only after that check, because the import itself may abort

    _check_providers(providers, onnxruntime.get_available_providers())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_cpu_mem_arena = False  # the arena reserves megabytes and does not reduce latency
    options.log_severity_level = LOG_SEVERITY_FATAL
    try:
        model = path.read_bytes()
        session = onnxruntime.InferenceSession(model, options, list(providers))
    except OSError as error:
        raise GazedError(f"{path}: {error.strerror}; {missing_hint}") from error
    except Exception as error:  # ONNX Runtime's exceptions have no more specific base class
        raise GazedError(f"{path}: not a readable ONNX model; export it again or reinstall gazed") from error
    metadata = session.get_modelmeta().custom_metadata_map
    if metadata.get("gazed_format") != weights_format:
        raise GazedError(f"{path}: not an eye network of format {weights_format}; export it with gazed-tools")
    if not _verify_checksum(model, metadata.get(CHECKSUM_KEY)):
        raise GazedError(f"{path}: {CORRUPT_WEIGHTS_MESSAGE}")
    return session


class EyeNetwork:
    """A single-threaded ONNX Runtime session whose format, checksum and outputs are validated on load."""

    def __init__(self, path: Path, providers: Sequence[str] = ("CPUExecutionProvider",)) -> None:
        missing_hint = "specify a weights directory that contains coarse.onnx and fine.onnx"
        self._session = load_onnx_session(path, providers, WEIGHTS_FORMAT, missing_hint)
        self.has_glint_map = len(self._session.get_outputs()[1].shape) == 3
        self.size_px: int = self._session.get_inputs()[0].shape[-1]
        if not self._has_finite_outputs():
            raise GazedError(f"{path}: {CORRUPT_WEIGHTS_MESSAGE}")

    def run_inference(self, patches: Sequence[GreyImage]) -> tuple[list[EyeNetworkOutput], FloatArray]:
        """Return the output and the per-pixel glint logits of each patch."""
        rows, glint_maps = self._session.run(("readings", "glint_maps"), {"patches": np.array(patches)})
        return [EyeNetworkOutput(*row) for row in rows.tolist()], glint_maps

    def _has_finite_outputs(self) -> bool:
        outputs, glint_maps = self.run_inference([255 * np.tri(self.size_px, dtype=np.uint8)])
        return bool(np.isfinite(outputs).all() and np.isfinite(glint_maps).all())


@functools.cache
def _check_runtime_with_offline_cpus(sysfs_directory: Path) -> None:
    """If some CPUs are offline, test ONNX Runtime in a subprocess, and raise GazedError if it crashes.

    Several aarch64 releases then fail a C++ assertion on import or on creating a session. The low-power modes of a
    Jetson take CPUs offline.
    """
    try:
        online_cpus, present_cpus = ((sysfs_directory / name).read_text().strip() for name in ("online", "present"))
    except OSError:
        return
    command = [sys.executable, "-c", RUNTIME_PROBE_SCRIPT, str(DEFAULT_WEIGHTS_DIRECTORY / "coarse.onnx")]
    if online_cpus != present_cpus and subprocess.run(command, capture_output=True).returncode < 0:
        raise GazedError(
            f"this ONNX Runtime build crashes while only CPUs {online_cpus} of {present_cpus} are online; "
            "bring all CPUs online (on a Jetson, select such a power mode with `nvpmodel`)"
        )


def _check_providers(providers: Sequence[str], available_providers: Sequence[str]) -> None:
    if missing_providers := [name for name in providers if name not in available_providers]:
        raise GazedError(
            f"this ONNX Runtime build has no {missing_providers[0]}; use one of: {', '.join(available_providers)}"
        )


def _verify_checksum(model_bytes: bytes, checksum: str | None) -> bool:
    """Return whether `model_bytes` matches its embedded `checksum`. A model without a checksum is accepted."""
    return (
        not checksum
        or embed_checksum(model_bytes.replace(checksum.encode(), CHECKSUM_PLACEHOLDER.encode())) == model_bytes
    )
