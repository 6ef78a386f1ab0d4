"""What can be asked for and what can be found, as plain data. No MPI, no GPU, no NumPy."""
