"""A directory of clips under a size quota. Each clip is a JSON file and, if there were frames, an MP4 file."""

import re
import shutil
from collections import defaultdict
from pathlib import Path

from gazed.errors import GazedError
from gazed.fileio.atomic_write import make_private_directory, remove_file, write_atomically

# The index defines the order, because a board without a real-time clock may start with any date.
CLIP_NAME_PATTERN = re.compile(r"clip-(?P<index>[0-9]{8})_[0-9TZ]+_[a-z_]+\.(json|mp4)")
KEEP_FREE_BYTES = 100 * 10**6  # for the daemon's state and the MQTT queue


class ClipStore:
    """Stores clips, and deletes only files whose names match `CLIP_NAME_PATTERN`."""

    def __init__(self, directory: Path, quota_bytes: int) -> None:
        make_private_directory(directory)
        self._directory = directory
        self._quota_bytes = quota_bytes

    def save_clip(self, label: str, metadata: bytes, video: bytes | None) -> Path:
        """Delete the oldest clips as the quota requires, write the new clip, and return the path of its JSON file."""
        make_private_directory(self._directory)
        paths_by_index: dict[int, list[Path]] = defaultdict(list)
        for path in self._directory.iterdir():
            if match := CLIP_NAME_PATTERN.fullmatch(path.name):
                paths_by_index[int(match["index"])].append(path)
        self._free_space(paths_by_index, len(metadata) + len(video or b""))
        json_path = self._directory / f"clip-{max(paths_by_index, default=0) + 1:08d}_{label}.json"
        for path, content in ((json_path.with_suffix(".mp4"), video), (json_path, metadata)):
            if content:
                with write_atomically(path, 0o600) as temporary_path:
                    temporary_path.write_bytes(content)
        return json_path

    def _free_space(self, paths_by_index: dict[int, list[Path]], required_bytes: int) -> None:
        if required_bytes > self._quota_bytes:
            raise GazedError(f"its size of {required_bytes} bytes exceeds --quota-mb")
        sizes_bytes = {index: sum(path.stat().st_size for path in paths) for index, paths in paths_by_index.items()}
        used_bytes = sum(sizes_bytes.values())
        spare_bytes = shutil.disk_usage(self._directory).free - KEEP_FREE_BYTES
        excess_bytes = required_bytes - min(self._quota_bytes - used_bytes, spare_bytes)
        if excess_bytes > used_bytes:  # deleting every clip would not be enough, so keep them
            raise GazedError(f"{self._directory}: the disk is full; {KEEP_FREE_BYTES // 10**6} MB must remain free")
        for index in sorted(paths_by_index):
            if excess_bytes <= 0:
                break
            for path in paths_by_index[index]:
                remove_file(path)
            excess_bytes -= sizes_bytes[index]
