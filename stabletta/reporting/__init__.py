"""Tables, figures and HTML, shared by the app and the reports."""
