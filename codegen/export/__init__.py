"""The export to C99, which prints the Cython of a kernel, with one lane and no derivatives, as C."""
