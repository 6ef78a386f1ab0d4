"""Guarded buffers, and their filling and checking on the host and on the GPU."""
