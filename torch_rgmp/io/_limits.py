"""Sizes above which a file is refused before it can exhaust memory. See docs/data.md."""

# A compressed file is refused once it has expanded past both of these.
EXPANDED_BYTES = 256 * 2**20
EXPANSION_RATIO = 200

LINE_CHARACTERS = 64 * 2**20
COLUMNS = 100_000
SPARSE_FEATURES = 10_000_000
LABELS = 5_000_000
# Cells that a file implies without spelling them out, such as keys absent from a JSON record.
IMPLIED_CELLS = 200_000_000
