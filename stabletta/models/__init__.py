"""From a name to a classifier, on the right device and engine."""
