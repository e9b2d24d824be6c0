"""Handing a recipe over, as a graph or as weights, to code that runs without stabletta."""
