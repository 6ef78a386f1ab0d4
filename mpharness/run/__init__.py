"""Trials, and the jobs that are made of them."""
