"""In these methods a batch changes the model's state. The table of methods finds each file here."""
