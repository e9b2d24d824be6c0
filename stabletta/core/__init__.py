"""What every other folder may use: errors, seeds, devices, class names, and files that are whole or absent."""
