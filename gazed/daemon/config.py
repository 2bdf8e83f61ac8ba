"""The daemon's configuration file. Each stage defines its own table; the tracker's tables are inherited."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from gazed.attention.settings import AttentionSettings
from gazed.camera.file_source import MAX_RATE_HZ, MIN_RATE_HZ
from gazed.camera.settings import CameraSettings
from gazed.daemon.transport.sockets import SocketSettings
from gazed.errors import GazedError
from gazed.examples import CABIN_RIG, KIOSK_RIG
from gazed.fileio.config_loader import convert_to_struct, read_toml
from gazed.illumination.settings import LedSettings
from gazed.pipeline.tracker import TrackerSettings
from gazed.protocol.endpoints import get_user_runtime_directory
from gazed.recording.format import is_recording
from gazed.recording.reader import RecordingReader
from gazed.recording.replay import get_recorded_settings, load_rig_from_file_or_recording
from gazed.recording.settings import RecordingSettings
from gazed.rig import Rig

LIVE_SOURCES = ("camera", "simulator")
CAMERA_DEVICE_PREFIXES = ("/dev/video", "/dev/v4l/", "/dev/gazed/")
SOCKET_FILE_NAMES = {"publish": "gaze", "control": "control"}  # by configuration table
PATH_KEYS = (
    "rig",
    "source",
    "state_dir",
    "camera.device",
    "head.models",
    "eyes.weights",
    "recording.folder",
    *(f"{table_name}.{key}" for table_name in SOCKET_FILE_NAMES for key in ("secret_key", "allowed_keys")),
)
RESTART_ONLY_KEYS = ("source", "scene", "loop", "fps", "state_dir", "publish", "control")

PathString = Annotated[str, Meta(min_length=1, max_length=4096)]
TomlTable = dict[str, Any]


class Config(TrackerSettings, frozen=True, kw_only=True):
    format: Literal[1] = 1  # the version of the file format
    rig: PathString  # path of the rig file; optional for the simulator and for a recording
    # "camera", a device such as /dev/video0, "simulator", a video, a directory of images, or a recording.
    source: PathString = "camera"
    scene: Literal["kiosk", "cabin"] = "kiosk"  # the simulator's scene
    loop: bool = False  # restart a file source at its end; otherwise the daemon exits
    # Frame rate of a file source; default: its own timestamps, or 60 for images.
    fps: Annotated[float, Meta(ge=MIN_RATE_HZ, le=MAX_RATE_HZ)] | None = None
    state_dir: PathString  # default: /var/lib/gazed under systemd, otherwise ~/.local/state/gazed
    publish: SocketSettings
    control: SocketSettings
    camera: CameraSettings = msgspec.field(default_factory=CameraSettings)
    leds: LedSettings = msgspec.field(default_factory=LedSettings)
    attention: AttentionSettings = msgspec.field(default_factory=AttentionSettings)
    recording: RecordingSettings = msgspec.field(default_factory=RecordingSettings)

    def __post_init__(self) -> None:
        if self.publish.endpoint == self.control.endpoint:
            raise ValueError(f"publish and control have the same endpoint, {self.publish.endpoint}; they must differ")
        if self.source in LIVE_SOURCES and (self.loop or self.fps):
            raise ValueError(f"loop and fps do not apply to source {self.source!r}; set camera.rate_hz instead")
        if self.is_replay and self.fps:
            raise ValueError("fps: does not apply to a recording, which is replayed at its own timestamps; remove it")

    @property
    def is_replay(self) -> bool:
        return is_recording(Path(self.source))

    @property
    def tracker_settings(self) -> TrackerSettings:
        return TrackerSettings(**{name: getattr(self, name) for name in TrackerSettings.__struct_fields__})

    def load_rig(self) -> Rig:
        return load_rig_from_file_or_recording(Path(self.rig))


def load_config(path: Path | None, overrides: dict[str, Any] | None = None) -> Config:
    """Load the file at `path`, if any, and apply `overrides`, whose keys are dotted (`publish.endpoint`)."""
    config_table: TomlTable = {}
    if path:
        config_table = read_toml(path)
        _resolve_relative_paths(config_table, path)
    for dotted_key, value in (overrides or {}).items():
        table, key = _find_parent_table(config_table, dotted_key)
        table[key] = value
    if isinstance(source := config_table.get("source"), str) and _is_camera_device(source):
        config_table["source"] = "camera"
        table, key = _find_parent_table(config_table, "camera.device")
        table[key] = source
    _set_source_defaults(config_table)
    _set_directory_defaults(config_table)
    if not path and "rig" not in config_table:
        raise GazedError("specify --config FILE or --rig FILE; `gazed demo` requires neither")
    return convert_to_struct(config_table, Config, str(path) if path else "the command line")


def check_reloadable(old_config: Config, new_config: Config) -> None:
    for key in RESTART_ONLY_KEYS:
        if getattr(new_config, key) != getattr(old_config, key):
            raise GazedError(f"changing {key} requires a restart")


def _is_camera_device(source: str) -> bool:
    return source.startswith(CAMERA_DEVICE_PREFIXES) or os.path.realpath(source).startswith("/dev/video")


def _find_parent_table(config_table: TomlTable, dotted_key: str) -> tuple[TomlTable, str]:
    """Return the table that contains `dotted_key`, creating it if necessary, and the key's last component."""
    table_name, _, key = dotted_key.rpartition(".")
    table = config_table.setdefault(table_name, {}) if table_name else config_table
    return table if isinstance(table, dict) else {}, key  # validation reports a non-table value later


def _resolve_relative_paths(config_table: TomlTable, config_path: Path) -> None:
    """Resolve each path against the directory of `config_path`, so that the working directory has no effect."""
    for dotted_key in PATH_KEYS:
        table, key = _find_parent_table(config_table, dotted_key)
        value = table.get(key)
        if not isinstance(value, str) or not value or (dotted_key == "source" and value in LIVE_SOURCES):
            continue
        if "\0" in value:
            raise GazedError(f"{config_path}: {dotted_key}: a path cannot contain a null character")
        expanded_path = os.path.expanduser(value)  # noqa: PTH111 (Path.expanduser raises for an unknown user)
        table[key] = os.fspath(config_path.absolute().parent / expanded_path)


def _set_source_defaults(config_table: TomlTable) -> None:
    """Add the defaults of `source` to `config_table`: an example rig for the simulator, or a recording's rig and
    settings.
    """
    source = config_table.get("source")
    if source == "simulator":
        config_table.setdefault("rig", os.fspath(CABIN_RIG if config_table.get("scene") == "cabin" else KIOSK_RIG))
    elif isinstance(source, str) and is_recording(Path(source)):
        config_table.setdefault("rig", source)
        header = RecordingReader(Path(source)).header
        recorded_tables = get_recorded_settings(header) | {"attention": msgspec.to_builtins(header.attention)}
        for name, recorded_table in recorded_tables.items():
            configured_table = config_table.get(name, {})
            config_table[name] = (
                recorded_table | configured_table if isinstance(configured_table, dict) else configured_table
            )


def _set_directory_defaults(config_table: TomlTable) -> None:
    """Use the directories that systemd passes in the environment, or else the user's XDG directories."""
    if "state_dir" not in config_table:
        state_home = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
        config_table["state_dir"] = os.environ.get("STATE_DIRECTORY") or os.fspath(
            Path(state_home, "gazed").expanduser()
        )
    for table_name, file_name in SOCKET_FILE_NAMES.items():
        table, key = _find_parent_table(config_table, f"{table_name}.endpoint")
        if key not in table:
            table[key] = f"ipc://{os.environ.get('RUNTIME_DIRECTORY') or get_user_runtime_directory()}/{file_name}"
