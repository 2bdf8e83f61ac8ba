"""Measure gaze accuracy, precision and data loss on targets that were not used for calibration."""
