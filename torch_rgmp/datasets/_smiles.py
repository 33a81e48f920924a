"""Counting the atoms of each element in SMILES strings."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np
from sklearn.feature_extraction import DictVectorizer

# In brackets any element may follow an isotope; outside them only the organic subset appears.
# Lower case marks an aromatic atom.
_ATOM = re.compile(r"\[\d*([A-Z][a-z]?|se|as|te|[bcnops])[^\]]*\]|(Cl|Br|[BCNOPSFIbcnops])")


def element_counts(molecules: Iterable[str]) -> tuple[np.ndarray, list[str]]:
    """Float32 counts `[n, elements]` and the sorted symbols. Implicit hydrogens do not count."""
    vectorizer = DictVectorizer(dtype=np.float32, sparse=False)
    counts = vectorizer.fit_transform(
        Counter((bracketed or bare).capitalize() for bracketed, bare in _ATOM.findall(smiles))
        for smiles in molecules
    )
    return counts, list(vectorizer.feature_names_)
