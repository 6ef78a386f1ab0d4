"""The libraries under test, each behind one protocol."""
