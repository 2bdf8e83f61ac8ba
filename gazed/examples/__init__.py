"""Example rig files and configurations."""

from pathlib import Path

EXAMPLES_DIRECTORY = Path(__file__).parent
KIOSK_RIG = EXAMPLES_DIRECTORY / "kiosk-rig.toml"
CABIN_RIG = EXAMPLES_DIRECTORY / "cabin-rig.toml"
