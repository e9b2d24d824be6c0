"""Views of an image: random ones (`sampling`, `rendering`) and fixed ones (`crops`)."""
