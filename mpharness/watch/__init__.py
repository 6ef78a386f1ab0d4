"""The shared board, the watcher, clean-up and the MPS daemon. Loads neither MPI nor CUDA."""
