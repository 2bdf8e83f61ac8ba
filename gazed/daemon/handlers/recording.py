"""The `recording.*` methods."""

import time
from concurrent.futures import Executor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gazed.daemon.config import Config
from gazed.daemon.faults import FaultRegistry
from gazed.daemon.recorder import FAULT_COMPONENT, Recorder, RecordingStatus
from gazed.daemon.transport.rpc import NoParams, RpcCoroutine
from gazed.errors import GazedError
from gazed.fileio.atomic_write import make_private_directory, remove_file
from gazed.fileio.config_loader import StrictStruct
from gazed.fileio.named_store import Name, Named, check_name, decode_item_name, encode_file_stem, list_named_files
from gazed.recording.format import RECORDING_SUFFIX

MAX_RECORDINGS = 10_000  # checked only by `recording.start`; a running recording may always rotate to a new file
DEFAULT_NAME_FORMAT = "%Y-%m-%d_%H-%M-%S"


class StartRecording(StrictStruct, frozen=True):
    """Record samples, events and commands until `recording.stop`."""

    name: Name | None = None  # if null, the date and time
    frames: bool = False  # also record the camera frames; requires recording.allow_frames

    def __post_init__(self) -> None:
        if self.name:
            check_name(self.name)


class RecordingFileInfo(NamedTuple):
    name: str
    path: str
    size_bytes: int
    modified_s: float


class RecordingHandler:
    def __init__(self, config: Config, recorder: Recorder, disk_executor: Executor, faults: FaultRegistry) -> None:
        self._config = config
        self._recorder = recorder
        self._disk_executor = disk_executor
        self._faults = faults

    def start_recording(self, params: StartRecording) -> RpcCoroutine[RecordingStatus]:
        """Start a recording, and return after the file's header has been written to the disk."""
        if self._config.is_replay:
            raise GazedError("cannot record during a replay: the source is already a recording")
        directory = self._get_directory()
        yield self._disk_executor.submit(_prepare_directory, directory)
        if self._recorder.segment:
            raise GazedError("a recording is already in progress; call recording.stop first")
        if params.frames and not self._config.recording.allow_frames:
            raise GazedError("recording frames is disabled; set allow_frames = true under [recording] to enable it")
        file_stem = encode_file_stem(params.name or time.strftime(DEFAULT_NAME_FORMAT))
        segment = self._recorder.open_segment(directory, file_stem, params.frames)
        try:
            yield segment.writer.opened
        except GazedError:
            if self._recorder.segment in (segment, None):  # unless another recording has started in the meantime
                self._recorder.close_segment()
                self._faults.set_fault(FAULT_COMPONENT, None)  # the response reports the error
            raise
        return segment.get_status()

    def stop_recording(self, _: NoParams) -> RpcCoroutine[RecordingStatus]:
        """Stop the recording, and return after the whole file has been written to the disk."""
        segment = self._recorder.close_segment()
        fault_message = self._faults.messages.get(FAULT_COMPONENT)
        self._faults.set_fault(FAULT_COMPONENT, None)
        if not segment:
            raise GazedError(fault_message or "no recording is in progress")
        yield segment.writer.closed
        if segment.writer.error_message:
            raise GazedError(f"the recording stopped early: {segment.writer.error_message}")
        return segment.get_status()

    def list_recordings(self, _: NoParams) -> RpcCoroutine[dict[str, object]]:
        return {"recordings": (yield self._disk_executor.submit(_scan_recordings, self._get_directory()))}

    def delete_recording(self, params: Named) -> RpcCoroutine[None]:
        """Delete a recording, and return after the deletion has been synced to the disk."""
        path = yield self._disk_executor.submit(_find_recording, self._get_directory(), params.name)
        if (segment := self._recorder.segment) and segment.writer.path == path:
            raise GazedError(f"{params.name!r} is being recorded; call recording.stop first")
        yield self._disk_executor.submit(remove_file, path)

    def reconfigure(self, config: Config) -> None:
        self._config = config

    def _get_directory(self) -> Path:
        return Path(self._config.recording.folder or Path(self._config.state_dir, "recordings")).absolute()


def _prepare_directory(directory: Path) -> None:
    make_private_directory(directory)
    if len(list_named_files(directory, RECORDING_SUFFIX)) >= MAX_RECORDINGS:
        raise GazedError(f"{directory}: the limit of {MAX_RECORDINGS} recordings is reached; move or delete some")


def _find_recording(directory: Path, name: str) -> Path:
    for path in list_named_files(directory, RECORDING_SUFFIX):
        if decode_item_name(path) == name:
            return path
    raise GazedError(f"there is no recording named {name!r}; call recording.list to list them")


def _scan_recordings(directory: Path) -> list[dict[str, object]]:
    """Return the non-empty recordings in `directory`, oldest first."""
    recording_files = []
    for path in list_named_files(directory, RECORDING_SUFFIX):
        with suppress(OSError):  # moved or deleted since the directory was listed
            file_stat = path.stat()
            if file_stat.st_size:  # a daemon that was killed before it wrote the header leaves an empty file
                recording_files.append(
                    RecordingFileInfo(decode_item_name(path), str(path), file_stat.st_size, file_stat.st_mtime)
                )
    return [file._asdict() for file in sorted(recording_files, key=lambda file: (file.modified_s, file.path))]
