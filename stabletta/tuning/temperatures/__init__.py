"""Fitting a duo's temperatures."""
