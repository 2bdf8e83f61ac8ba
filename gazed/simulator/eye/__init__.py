"""Ray tracer for one eye and the skin around it.

The optics are implemented separately from the gaze solver's, but the eye model is the same: one toric ellipsoid for
the cornea, Listing's law, and the same population means and counter-roll gain. Accuracy measured on these images is
therefore a consistency check. It can reveal an implementation error, but not an assumption that both models share.
"""
