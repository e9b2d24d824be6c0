"""Dynamic Duos: a large and a small model, joined by two temperatures."""
