"""NCCL, through ctypes."""
