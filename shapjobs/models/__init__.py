"""Loads a model, and describes its inputs and outputs. Start at `model`, the interface, and then `load`."""
