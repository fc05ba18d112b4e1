"""Priors, random effects and draws from the posterior."""
