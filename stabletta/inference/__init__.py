"""The one loop that runs chains on batches, and `predict`."""
