"""The library's jobs that end in a report. The command line and the app call these too."""
