"""The size limits of an SBML file. The manual's guide to SBML lists them."""

BYTES = 50_000_000  # of a file and the files that it refers to
ELEMENTS = 1_000_000
DEPTH = 1_000  # of XML elements; libSBML recurses over them, and over the operands of a sum
OPERANDS = 5_000
FORMULA_DEPTH = 100
FORMULA_STEPS = 50_000  # nodes of one formula, with its functions written out
MODEL_STEPS = 1_000_000
FILES = 100
SUBMODELS = 1_000  # after flattening, as is the next
COMPOSED_ELEMENTS = 100_000
SUBMODEL_DEPTH = 20
