"""Estimates a gaze ray from eye features: the solver, source selection, fusion, filters and surface intersection."""
