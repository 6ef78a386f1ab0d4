"""Palettes, the right answers, and the explanation of a wrong one. Pure NumPy."""
