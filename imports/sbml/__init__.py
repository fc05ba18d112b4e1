"""Reads SBML: from a file to a libSBML document, to a model in plain data, to a network."""
