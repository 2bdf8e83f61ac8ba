"""Gaze zone classification, from the surfaces of the rig or with a trained support vector machine."""
