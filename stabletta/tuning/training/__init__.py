"""Training the upper layers of the user's own model."""
