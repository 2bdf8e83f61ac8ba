"""Property tests of every file reader: it returns a value or a one-line error, independent of the file's dialect."""

import csv
import io
import re
import resource
import subprocess
import sys
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gazed.analysis.feature_table import read_feature_table
from gazed.calibration.profile import Profile, load_profile
from gazed.calibration.targets import read_targets
from gazed.daemon.config import load_config
from gazed.errors import GazedError
from gazed.examples import CABIN_RIG, KIOSK_RIG
from gazed.gaze.pccr.eye_model import PARAMETER_COUNT, EyeParameters
from gazed.pipeline.commands import UseProfile
from gazed.pipeline.tracker import Tracker
from gazed.protocol.zone_model import LearnedZone, ZoneModel, load_zone_model
from gazed.rig import load_rig

deterministic = settings(derandomize=True, deadline=None, database=None, max_examples=100)

EYE = EyeParameters(7.8, 4.2, 5.0, 1.5)
COVARIANCE = (np.eye(2 * PARAMETER_COUNT) / 1e4).tolist()
PROFILE = Profile(model="full", left=EYE, right=EYE, eye_distance_mm=63.0, error_deg=0.4, covariance=COVARIANCE)
ZONES = tuple(LearnedZone(name, (0, 0, -1), 5, ((1,) * 6,), ((0.5, -0.5),), (0, 1)) for name in ("road", "Straße"))
TARGETS = "first_frame,last_frame,x_mm,y_mm,z_mm\n0,7,-200.5,110,0\n8,15,200,-1100.25,0\n"
FEATURES = """frame,time_s,eye,pupil_x,pupil_y,pupil_major,glint0_x,glint0_y,glint1_x,glint1_y
0,0.0,left,782.367,383.096,15.5,780.07,391.783,771.145,392.156
0,0.0,right,520.698,383.676,15.5,518.731,391.646,510.184,391.854
2,0.033,left,782.367,383.096,,780.07,391.783,,
"""
CONFIG = re.sub(r"(?m)^# (\w+_\w+ = )", r"\1", KIOSK_RIG.with_name("pi5-kiosk.toml").read_text())


def read_features(path):
    return list(read_feature_table(path, 2))


def encode_json(value):
    return msgspec.json.format(msgspec.json.encode(value), indent=1).decode()


FILE_TYPES = {
    "rig": SimpleNamespace(read=load_rig, text=CABIN_RIG.read_text()),
    "config": SimpleNamespace(read=load_config, text=CONFIG),
    "profile": SimpleNamespace(read=load_profile, text=encode_json(PROFILE)),
    "zones": SimpleNamespace(read=load_zone_model, text=encode_json(ZoneModel(width_deg=10, zones=ZONES))),
    "targets": SimpleNamespace(read=lambda path: [target[:3] for target in read_targets(path)], text=TARGETS),
    "features": SimpleNamespace(read=read_features, text=FEATURES),
}
for_each_file_type = pytest.mark.parametrize("file_type", FILE_TYPES.values(), ids=FILE_TYPES)

VALUE_PATTERN = re.compile(r'(?<![\w.#])-?\d[\d.]*|"[^"\n]*"')
EDGE_CASE_VALUES = st.sampled_from(
    [
        *("", "0", "-1", "1e-320", "1e308", "1e999", "nan", "-inf", "9" * 30, "9" * 5000, "0x" + "f" * 5000, "1,5"),
        *("true", "null", "[]", "{}", "[[1]]", "2020-01-01", "#N/A", '""', '"', '"\\u0000"', '"a\\nb"', '"\\ud800"'),
        *('"' + "x" * 3000 + '"', '"~nobody/x"', "\0", "\N{LINE SEPARATOR}", "\N{SUPERSCRIPT TWO}", "\x1b[2J"),
    ]
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("readers") / "file"


def read_or_reject(reader, path, file_content):
    """Return the value that `reader` parses from `file_content`, or None if it raises a well-formed GazedError."""
    path.write_bytes(file_content if isinstance(file_content, bytes) else file_content.encode())
    try:
        return reader(path)
    except GazedError as error:
        message = str(error)
    assert message.startswith(str(path)) and message.isprintable() and len(message) < len(str(path)) + 400, message
    return None


def replace_random_value(data, file_text, value_strategy):
    start_index, end_index = data.draw(
        st.sampled_from([match.span() for match in VALUE_PATTERN.finditer(file_text)][:120])
    )
    return file_text[:start_index] + data.draw(value_strategy) + file_text[end_index:]


@for_each_file_type
@deterministic
@given(data=st.data())
def test_reader_returns_value_or_single_line_error_for_fuzzed_bytes(file_type, path, data):
    file_bytes = file_type.text.encode(data.draw(st.sampled_from(["utf-8", "utf-16"])))
    start_offset, length_bytes = (
        data.draw(st.integers(0, len(file_bytes))),
        data.draw(st.sampled_from([0, 1, 9, len(file_bytes)])),
    )
    inserted_bytes = data.draw(st.binary(max_size=20) | st.text('[]{}=,;:."#\n-e09 az', max_size=8).map(str.encode))
    read_or_reject(file_type.read, path, inserted_bytes)
    read_or_reject(
        file_type.read, path, file_bytes[:start_offset] + inserted_bytes + file_bytes[start_offset + length_bytes :]
    )


@for_each_file_type
@deterministic
@given(data=st.data())
def test_reader_returns_value_or_single_line_error_for_edge_case_value(file_type, path, data):
    read_or_reject(file_type.read, path, replace_random_value(data, file_type.text, EDGE_CASE_VALUES))


@pytest.mark.parametrize("name", ["rig", "profile", "features"])
@deterministic
@given(data=st.data())
def test_tracker_returns_finite_gaze_for_any_accepted_file(name, path, data):
    number_strategy = st.sampled_from(["0", "-0.5", "1", "-999", "999", "1e-300", "99999", "1e300"])
    valid_texts = {"rig": KIOSK_RIG.read_text(), "profile": FILE_TYPES["profile"].text, "features": FEATURES}
    texts_by_type = valid_texts | {name: replace_random_value(data, valid_texts[name], number_strategy)}
    rig, profile, frames = (
        read_or_reject(FILE_TYPES[type_name].read, path, file_text) for type_name, file_text in texts_by_type.items()
    )
    if rig and profile and frames:
        tracker = Tracker(rig)
        tracker.apply_command(UseProfile(profile, pin=True))
        for sample in (tracker.track_features(*frame) for frame in frames):
            assert sample.direction is None or np.isfinite([*sample.direction, sample.uncertainty_deg]).all()


@for_each_file_type
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"], ids=["LF", "CRLF", "CR"])
def test_reader_result_is_independent_of_encoding_and_line_ending(file_type, path, line_end):
    expected = read_or_reject(file_type.read, path, file_type.text)
    file_text = file_type.text.replace("\n", line_end)
    assert expected
    for file_bytes in (
        file_text.encode(),
        *(f"\ufeff{file_text}".encode(encoding) for encoding in ("utf-8", "utf-16-le", "utf-16-be")),
    ):
        assert read_or_reject(file_type.read, path, file_bytes) == expected


@st.composite
def draw_table_variant(draw, table_text):
    """Encode the table `table_text` in a random dialect that a spreadsheet, a program or a user could produce."""

    def draw_choice(*choices):
        return draw(st.sampled_from(choices))

    header, *rows = csv.reader(table_text.splitlines())
    format_name = draw_choice(
        str, str.upper, lambda name: name.replace("_", " ").title(), lambda n: n.replace("_mm", " (mm)")
    )
    decimal_separator, convert_case, missing_value, padding = (
        draw_choice(".", ","),
        draw_choice(str, str.upper),
        draw_choice("", "NaN", "NA"),
        draw_choice("", " "),
    )
    lines = [[*map(format_name, header), "Remark"]]
    lines += [
        [
            *(padding + convert_case(cell.replace(".", decimal_separator) or missing_value) for cell in row),
            'né "5,5"; ok',
        ]
        for row in rows
    ]
    lines[1:1] = draw_choice([], [[f"[{name.partition('_')[2]}]" for name in (*header, "")]])
    column_order = draw(st.permutations(range(len(header) + 1)))
    lines = [[line[column] for column in column_order] for line in lines]
    lines.insert(draw(st.integers(2, len(lines))), draw_choice([], [""] * len(column_order), ["# paused, briefly"]))
    title = draw_choice([], [["Séance 3"], []], [["Exported", "2 March", "by hand"]])
    file, quoting_mode = io.StringIO(), draw_choice(csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
    csv.writer(file, delimiter=draw_choice(*",;\t|"), quoting=quoting_mode).writerows(title + lines)
    return file.getvalue().encode(draw_choice("utf-8", "utf-8-sig", "utf-16", "cp1252"))


@pytest.mark.parametrize("name", ["targets", "features"])
@deterministic
@given(data=st.data())
def test_table_reader_result_is_independent_of_dialect(name, path, data):
    file_type = FILE_TYPES[name]
    assert (
        read_or_reject(file_type.read, path, data.draw(draw_table_variant(file_type.text)))
        == read_or_reject(file_type.read, path, file_type.text)
        is not None
    )


@deterministic
@given(
    st.lists(st.integers(-9_999_999, 9_999_999).map(lambda n: n / 100) | st.integers(-9999, 9999), min_size=3),
    st.sampled_from([",.", ".,", " ,", "\N{NO-BREAK SPACE}.", "'."]),
    st.sampled_from(";\t"),
)
def test_table_reader_parses_thousands_separators_correctly_or_rejects_them(path, numbers, separators, delimiter):
    if (separators, delimiter) == (".,", "\t"):
        numbers = [0.5, *numbers]  # in a tab-delimited table of integers, 1.234 is read as a fraction
    cells = [f"{number:,}".translate(str.maketrans(",.", separators)) for number in numbers[:3]]
    table_text = "\n".join(delimiter.join(line) for line in (TARGETS.split()[0].split(","), ["0", "7", *cells]))
    assert read_or_reject(FILE_TYPES["targets"].read, path, table_text) in (None, [(0, 7, tuple(numbers[:3]))])


@pytest.mark.parametrize("cell", ["-1 100.25", "\N{MINUS SIGN}1100.25 mm", "-1.10025E3", "\uff0d\uff11100.25"])
def test_table_reader_normalizes_typographic_numbers(path, cell):
    assert read_or_reject(read_targets, path, TARGETS.replace("-1100.25", cell))[1].point_mm == (200, -1100.25, 0)


@pytest.mark.parametrize(
    ("name", "old", "new", "expected_message"),
    [
        ("targets", "\n8,", "\n#REF!,", "line 3: starts with '#REF!'"),
        ("targets", ",200,", ',"1,200",', "line 3: x_mm is '1,200'; remove the ','"),
        ("targets", ",200,", ",20 cm,", "line 3: x_mm is '20 cm'"),
        ("targets", ",200,", ",2_0,", "line 3: x_mm is '2_0'"),
        ("targets", ",200,", ",NaN,", "line 3: x_mm is 'NaN'; expected a number"),
        ("targets", ",200,", ',"200,', "line 3: not valid CSV"),
        ("targets", "y_mm", "y_mm,X (mm)", "line 1: duplicate column name 'x_mm'"),
        ("targets", TARGETS, "PK\3\4\0\0", "empty, not CSV"),
        ("features", "\n2,", "\n33333,", "frame must be a frame index"),
        ("features", "\n0,0.0,", "\n0,1700000000000,", "the unit must be seconds"),
        ("profile", "7.8", "NaN", """(at line 5): '"cornea_radius_mm": NaN,'"""),
        ("profile", "0.0001", "-1", "covariance: "),
        ("config", "/dev/gazed/camera", "\\u0000", "camera.device: a path cannot contain a null"),
    ],
    ids=lambda text: text[:12],
)
def test_reader_rejects_ambiguous_value_and_names_cause(path, name, old, new, expected_message):
    path.write_text(FILE_TYPES[name].text.replace(old, new))
    with pytest.raises(GazedError, match=re.escape(expected_message)):
        FILE_TYPES[name].read(path)


OVERSIZED_INPUTS = [
    ("load_rig", None, "file size exceeds the limit"),
    ("load_rig", "a." * 400_000 + "a = 1", "nesting depth exceeds the limit"),
    ("load_rig", "[" + "'a' . " * 100_000 + "a]", "nesting depth exceeds the limit"),
    ("load_rig", "a = " + "{a = " * 100_000, "nesting depth exceeds the limit"),
    ("load_rig", "a = " + "[" * 16 + "]" * 16, "nesting depth exceeds the limit"),
    ("load_profile", None, "file size exceeds the limit"),
    ("load_profile", "[" * 1_000_000, "nesting depth exceeds the limit"),
    ("read_targets", None, "line length exceeds the limit"),
    ("read_targets", TARGETS + '"' + "x\n" * 200_000, "larger than field limit"),
    ("read_targets", TARGETS.replace("\n", "," * 60_000 + "\n", 1) + "0,0,0,0,0\n" * 30_000, "limit of 20000 rows"),
]
READER_SCRIPT = """
import pathlib, sys
from gazed.calibration.targets import read_targets
from gazed.errors import GazedError
from gazed.calibration.profile import load_profile
from gazed.rig import load_rig
for reader, path in zip(sys.argv[1::2], sys.argv[2::2]):
    try:
        globals()[reader](pathlib.Path(path))
    except GazedError as error:
        print(error)
"""


def test_reader_rejects_oversized_input_within_memory_and_cpu_limits(tmp_path):
    def set_resource_limits():
        resource.setrlimit(resource.RLIMIT_DATA, (500 << 20, 500 << 20))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    arguments = []
    for index, (reader, file_text, _) in enumerate(OVERSIZED_INPUTS):
        with (tmp_path / str(index)).open("w") as file:
            file.write(file_text) if file_text else file.truncate(10 << 30)  # sparse
        arguments += [reader, file.name]
    process = subprocess.run(
        [sys.executable, "-c", READER_SCRIPT, *arguments],
        preexec_fn=set_resource_limits,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    for line, (*_, expected_message) in zip(process.stdout.splitlines(), OVERSIZED_INPUTS, strict=True):
        assert expected_message in line
