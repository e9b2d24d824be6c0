"""The StableTTA paper's analyses of why votes differ."""
