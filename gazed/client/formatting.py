"""Format the daemon's messages for a terminal, with control characters escaped."""

import re

import msgspec

from gazed.messages import Sample
from gazed.numeric.angles import direction_to_angles_deg

# Characters that a terminal interprets as commands or line breaks. Newline is excluded, since indented JSON needs it.
CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u2029]")


def format_json(value: object, indent: int = -1) -> str:
    """Return `value` as JSON, on a single line if `indent` is negative."""
    return _escape_control_characters(msgspec.json.format(msgspec.json.encode(value), indent=indent).decode())


def format_sample(sample: Sample) -> str:
    """Return a one-line summary of the gaze source, direction, surface hit and eye states."""
    formatted_fields = [f"{sample.source:6}"]
    if sample.direction:
        yaw_deg, pitch_deg = direction_to_angles_deg(sample.direction)
        formatted_fields.append(f"yaw {yaw_deg:+5.1f} pitch {pitch_deg:+5.1f} ± {sample.uncertainty_deg or 0:.1f}°")
        formatted_fields.append("calibrated" if sample.calibrated else "uncalibrated")
    if (hit := sample.hit) and hit.inside:
        x, y = hit.position_px or hit.position_mm
        unit = "px" if hit.position_px else "mm"
        formatted_fields.append(f"{hit.surface} {x:4.0f}, {y:4.0f} {unit}")
    formatted_fields.append(f"eyes {sample.left.state}, {sample.right.state}" if sample.head else "no face")
    return _escape_control_characters("  ".join(formatted_fields))


def _escape_control_characters(text: str) -> str:
    return CONTROL_CHARACTER_PATTERN.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
