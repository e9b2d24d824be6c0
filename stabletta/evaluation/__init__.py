"""The batch evaluator: a plan, its resumable result folder, metrics and a report."""
