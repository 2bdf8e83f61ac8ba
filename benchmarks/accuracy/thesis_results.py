"""Accumulates and prints the results of `thesis-experiments`."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from benchmarks.accuracy.phone_simulation import GazeMethod
from benchmarks.common.tables import print_table_header, print_table_row

MAX_BIAS_RATIO = 0.5  # the target: gazed halves the thesis's bias, and touches halve the uncalibrated bias

THESIS_METHOD = GazeMethod("Thesis: rules, sphere", "rule", "thesis")
HYBRID_METHOD = GazeMethod("gazed's networks, the thesis's sphere", "network", "thesis")
GAZED_METHOD = GazeMethod("gazed", "network", "full")
NO_ROLL_METHOD = GazeMethod("Thesis, roll ignored", "rule", "thesis-no-roll")
COMPARED_METHODS = (THESIS_METHOD, HYBRID_METHOD, GAZED_METHOD)

UNCALIBRATED_ROW = "No calibration"
TOUCH_CALIBRATED_ROW = "Five touches, one of them an outlier"


class MeanTable:
    """A table that accumulates values per cell and prints their means."""

    def __init__(self, title: str, decimals: int = 2, has_mean_column: bool = True) -> None:
        self._title = title
        self._decimals = decimals
        self._has_mean_column = has_mean_column
        self._rows: defaultdict[str, defaultdict[str, list[float]]] = defaultdict(lambda: defaultdict(list))

    def add_values(self, row: str, column: str, cell_values: Iterable[float]) -> None:
        self._rows[row][column].extend(cell_values)

    def compute_row_mean(self, row: str) -> float:
        """Return the mean of the non-empty cells' means, or NaN if every cell of `row` is empty."""
        cell_means = [np.mean(cell_values) for cell_values in self._rows[row].values() if cell_values]
        return float(np.mean(cell_means)) if cell_means else math.nan

    def print_means(self) -> None:
        columns = list(dict.fromkeys(column for row_cells in self._rows.values() for column in row_cells))
        print(f"\n{self._title}\n")
        print_table_header("", *columns, *(["Mean"] if self._has_mean_column else []))
        for row, row_cells in self._rows.items():
            cell_means = [
                float(np.mean(row_cells[column])) if row_cells.get(column) else math.nan for column in columns
            ]
            if self._has_mean_column:
                cell_means.append(float(np.mean(cell_means)))
            print_table_row(row, *("-" if math.isnan(mean) else f"{mean:.{self._decimals}f}" for mean in cell_means))


class ThesisResults:
    def __init__(self) -> None:
        self.static_bias = MeanTable("Static depth: bias, degrees (Table 6.1)")
        self.static_rms = MeanTable("Static depth: RMS, degrees (Table 6.2)")
        self.dynamic_bias = MeanTable("Dynamic depth: bias, degrees (Table 6.3)")
        self.dynamic_rms = MeanTable("Dynamic depth: RMS, degrees (Table 6.4)")
        self.roll_error = MeanTable("Roll: mean error, degrees (Table 4.1)")
        self.grid_accuracy = MeanTable(
            "Grid test: % in the correct box, by number of averaged frames (Figure 6.5)", 0, has_mean_column=False
        )
        self.walk_up_bias = MeanTable("Walk-up use of gazed: bias, degrees")
        self.frame_counts: Counter[GazeMethod] = Counter()
        self.lost_frame_counts: Counter[GazeMethod] = Counter()
        self.calibration_counts: Counter[GazeMethod] = Counter()
        self.rejected_calibration_counts: Counter[GazeMethod] = Counter()

    def print_tables(self) -> None:
        depth_tables = (self.static_bias, self.static_rms, self.dynamic_bias, self.dynamic_rms)
        for table in (*depth_tables, self.roll_error, self.grid_accuracy, self.walk_up_bias):
            table.print_means()
        print()
        for method in COMPARED_METHODS:
            lost_fraction = self.lost_frame_counts[method] / max(self.frame_counts[method], 1)
            rejected_count = self.rejected_calibration_counts[method]
            print(
                f"{method.name}: no gaze in {lost_fraction:.1%} of frames; "
                f"{rejected_count} of {self.calibration_counts[method]} calibrations rejected."
            )

    def check_bias_ratios(self) -> bool:
        """Print each bias ratio, and return whether all are at most `MAX_BIAS_RATIO`."""
        comparisons = {
            "Static bias, gazed / thesis": (self.static_bias, GAZED_METHOD.name, THESIS_METHOD.name),
            "Dynamic bias, gazed / thesis": (self.dynamic_bias, GAZED_METHOD.name, THESIS_METHOD.name),
            "Walk-up bias, after / before touches": (self.walk_up_bias, TOUCH_CALIBRATED_ROW, UNCALIBRATED_ROW),
        }
        are_all_met = True
        for label, (table, row, baseline_row) in comparisons.items():
            bias_ratio = table.compute_row_mean(row) / table.compute_row_mean(baseline_row)
            is_met = bias_ratio <= MAX_BIAS_RATIO
            print(f"{label}: {bias_ratio:.2f}; the target of {MAX_BIAS_RATIO} is {'met' if is_met else 'MISSED'}.")
            are_all_met &= is_met
        return are_all_met
