"""The Python API: sessions, their results, and the oracle for a function of one's own."""
