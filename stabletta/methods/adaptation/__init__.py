"""What the model-stage methods share: adapting twins, signs of harm, and the stored state."""
