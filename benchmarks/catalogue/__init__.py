"""The parts of `many_labels.py`."""
