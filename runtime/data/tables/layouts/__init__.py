"""Tables whose rows are not yet the samples: those in long form, and those with doses."""
