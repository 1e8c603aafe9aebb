"""Third-order p-values from the modified likelihood root r*."""
