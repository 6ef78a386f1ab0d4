"""Gloo and NCCL, through torch.distributed."""
