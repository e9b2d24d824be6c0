"""Methods that turn one picture into one output. Each file here is found by the table of methods."""
