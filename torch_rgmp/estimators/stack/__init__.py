"""Import paths of release 0.1. See `torch_rgmp.experts` and `torch_rgmp.recipes`."""
