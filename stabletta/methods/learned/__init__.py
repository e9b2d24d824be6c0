"""Stages whose settings `tune` learns from labelled images. They occur only in recipes."""
