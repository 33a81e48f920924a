"""The RGMP paper's own test figures, from its tables 2 and 3."""

_MEASURES = (
    "example_f1",
    "micro_f1",
    "macro_f1",
    "hamming_accuracy",
    "subset_accuracy",
    "precision_at_1",
    "precision_at_3",
    "precision_at_5",
)
_FIGURES = {
    "bibtex": (0.455, 0.492, 0.391, 0.988, 0.190, 0.651, 0.397, 0.292),
    "bookmarks": (0.397, 0.387, 0.307, 0.992, 0.253, 0.487, 0.271, 0.197),
    "ebird": (0.548, 0.605, 0.503, 0.838, 0.001, 0.804, 0.760, 0.726),
    "fish": (0.796, 0.772, 0.695, 0.893, 0.398, 0.924, 0.622, 0.465),
    "scene": (0.751, 0.743, 0.753, 0.912, 0.669, 0.771, 0.347, 0.217),
    "sider": (0.768, 0.795, 0.664, 0.747, 0.021, 0.944, 0.921, 0.891),
    "yeast": (0.655, 0.664, 0.488, 0.801, 0.207, 0.773, 0.718, 0.606),
}

PUBLISHED = {name: dict(zip(_MEASURES, row, strict=True)) for name, row in _FIGURES.items()}
"""The RGMP paper's published test figures, by data set and metric."""
