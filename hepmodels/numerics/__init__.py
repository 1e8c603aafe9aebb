"""General numerical routines: root finding, interpolation, special functions and broadcasting."""
