"""Extractors without trained weights: Brousseau's rule-based method (5.2) and Rabba's graph method (chapter 3)."""
