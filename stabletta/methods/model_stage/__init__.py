"""Methods in which a batch changes the model's state. Each file here is found by the table of methods."""
