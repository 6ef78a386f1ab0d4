"""The journal, and the terminal, JSON, JUnit and HTML views of it."""
