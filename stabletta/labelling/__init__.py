"""From a folder without labels to right answers: the teacher, what to ask, and an honest estimate."""
