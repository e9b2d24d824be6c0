"""Methods that improve the outputs of many pictures. Each file here is found by the table of methods."""
