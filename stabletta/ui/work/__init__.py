"""The model work behind the tabs. Arguments and results are picklable CPU values, as ZeroGPU needs."""
