"""Labelled data: where its images are, what they show, and in which order they are read."""
