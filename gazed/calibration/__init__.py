"""Estimation of a subject's eye parameters: from calibration targets, and online from hints and vergence."""
