"""Find the preprocessing of a model that states none, by trying the usual conventions on pictures."""
