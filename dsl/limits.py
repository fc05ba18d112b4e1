"""The size limits of a declaration. The manual's page on limits lists them."""

NAME_LENGTH = 100  # of a network
ID_LENGTH = 1_000  # of its parts
UNITS = 1_000_000
WEIGHTS = 200_000_000
DECLARATIONS = 10_000
NESTING = 60
EXPRESSION_NODES = 10_000
EXPONENT = 1_000
NUMBER_BITS = 2_200
USUAL_PENDING, PENDING = 16, 1_000  # the triggers of one event that may wait at a time
SCHEDULED = 1_000
SUBSTEPS = 100_000
