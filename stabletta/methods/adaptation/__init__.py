"""The model-stage methods share one learner, the signs of harm and the stored state, which are all here."""
