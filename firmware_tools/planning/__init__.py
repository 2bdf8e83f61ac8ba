"""Prediction of a rig's coverage and accuracy from its rig file."""
