"""The context and the method interface that frequentist and Bayesian methods share."""
