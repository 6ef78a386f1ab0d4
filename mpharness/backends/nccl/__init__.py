"""NCCL and RCCL, through ctypes."""
