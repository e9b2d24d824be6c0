"""Pixels in, pixels out: decoding, framing, views and corruptions."""
