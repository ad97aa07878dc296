"""Load a model, and say what it reads and gives. Start at `model`, the interface, and then `load`."""
