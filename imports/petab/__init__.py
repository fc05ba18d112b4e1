"""Reads a PEtab problem as a network and its trials, and writes results as PEtab's tables."""
