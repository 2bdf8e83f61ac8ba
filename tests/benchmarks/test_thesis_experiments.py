import pytest

from benchmarks.accuracy.thesis_results import (
    GAZED_METHOD,
    NO_ROLL_METHOD,
    THESIS_METHOD,
    TOUCH_CALIBRATED_ROW,
    UNCALIBRATED_ROW,
    ThesisResults,
)
from tests.support.benchmark_process import run_benchmark


@pytest.fixture(scope="module")
def single_subject_process():
    return run_benchmark("thesis-experiments", "--people", 1, "--frames", 5, "--boxes", 1)


def parse_table_column(output, title, column):
    table_text = output.split(title)[1].split("\n\n")[1]
    header, _, *rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table_text.splitlines()]
    return {row[0]: float(row[header.index(column)]) for row in rows}


def test_single_subject_meets_all_bias_targets(single_subject_process):
    assert single_subject_process.returncode == 0, single_subject_process.stdout + single_subject_process.stderr
    assert single_subject_process.stdout.count("is met.") == 3


def test_roll_compensation_halves_error_at_90_degrees(single_subject_process):
    errors_deg = parse_table_column(single_subject_process.stdout, "Table 4.1", "90°")
    assert errors_deg[NO_ROLL_METHOD.name] > 2 * errors_deg[THESIS_METHOD.name]
    assert errors_deg[GAZED_METHOD.name] < 0.6


@pytest.mark.parametrize("failing_biases_deg", [[0.6], []], ids=["above target", "no data"])
@pytest.mark.parametrize("failing_index", range(3))
def test_check_bias_ratios_fails_if_one_ratio_misses_target(failing_index, failing_biases_deg, capsys):
    results = ThesisResults()
    comparisons = [
        (results.static_bias, GAZED_METHOD.name, THESIS_METHOD.name),
        (results.dynamic_bias, GAZED_METHOD.name, THESIS_METHOD.name),
        (results.walk_up_bias, TOUCH_CALIBRATED_ROW, UNCALIBRATED_ROW),
    ]
    for index, (table, row, baseline_row) in enumerate(comparisons):
        table.add_values(row, "30 cm", failing_biases_deg if index == failing_index else [0.4])
        table.add_values(baseline_row, "30 cm", [1.0])
    assert not results.check_bias_ratios()
    is_missed = ["MISSED" in line for line in capsys.readouterr().out.splitlines()]
    assert is_missed == [index == failing_index for index in range(3)]
