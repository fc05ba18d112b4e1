"""The size limits of a PEtab problem. The manual's guide to PEtab lists them."""

INDEX_BYTES = 100_000  # of the YAML file
INDEX_DEPTH = 20
TABLE_BYTES = 50_000_000  # of all tables together
CELLS = 10_000_000
LINES = 1_000_000
FORMULA_TOKENS = 10_000
TOKENS = 500_000  # of all different formulas together
FORMULA_DEPTH = 50
CHANGES = 10_000_000  # the periods of all experiments, times the targets of all conditions
SAMPLES = 2_000_000  # the trials, times the most times and replicates that one has
ENTRIES = 100_000_000  # of the trials' arrays
