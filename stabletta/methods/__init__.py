"""The interface of a method, the table of methods, and one file for each."""
