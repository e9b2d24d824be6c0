"""The papers' experiments, the audit, the sweeps and `bench`."""
