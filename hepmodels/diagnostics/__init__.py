"""Fit and posterior diagnostics: pulls, impacts, yields and goodness of fit."""
