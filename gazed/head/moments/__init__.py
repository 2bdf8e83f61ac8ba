"""A face detector that needs no downloaded model, based on chapter 5 of Rabba (2019)."""
