"""Readers of other tools' formats. Each is a client of the DSL."""
