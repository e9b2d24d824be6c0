"""The hidden Markov model behind `coherent`, and its gate."""
