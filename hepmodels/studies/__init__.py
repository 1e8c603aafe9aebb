"""Studies that run an inference method on many data sets."""
