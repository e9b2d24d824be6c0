"""Plotly figures, shared by the app and the reports. Their titles are set beside them as text, which can wrap."""
