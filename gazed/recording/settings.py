"""The `[recording]` table of the configuration."""

from typing import Annotated

from msgspec import Meta

from gazed.fileio.config_loader import StrictStruct

DirectoryPath = Annotated[str, Meta(min_length=1, max_length=4096)]


class RecordingSettings(StrictStruct, frozen=True):
    folder: DirectoryPath | None = None  # the output directory; defaults to `recordings` in state_dir
    allow_frames: bool = False  # whether recordings and event clips may store frames, which show faces
    keep_free_mb: Annotated[int, Meta(ge=0)] = 100  # disk space reserved for profiles and logs
