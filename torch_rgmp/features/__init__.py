"""From columns of numbers, categories, dates and text to a matrix, and its scaling."""

from torch_rgmp.features._categories import CategoryColumn as CategoryColumn
from torch_rgmp.features._categories import SetColumn as SetColumn
from torch_rgmp.features._column import ROW_NUMBERS as ROW_NUMBERS
from torch_rgmp.features._column import without_cell_warnings as without_cell_warnings
from torch_rgmp.features._copies import Copies, find_copies, row_groups
from torch_rgmp.features._encoder import TableEncoder
from torch_rgmp.features._features import Features, FileLayout
from torch_rgmp.features._hashes import hashed as hashed
from torch_rgmp.features._parts import RowParts
from torch_rgmp.features._pretrained import TextEncoder as TextEncoder
from torch_rgmp.features._pretrained import token_states as token_states
from torch_rgmp.features._pretrained import transformers as transformers
from torch_rgmp.features._rare import LEAST_ROWS as LEAST_ROWS
from torch_rgmp.features._rare import are_common as are_common
from torch_rgmp.features._scaler import FeatureScaler, Scaled
from torch_rgmp.features._score_scale import ScoreScale, problem_of_scale, score_scale
from torch_rgmp.features._scores import score_columns, score_matrix
from torch_rgmp.features._views import GramView as GramView
from torch_rgmp.features._views import TermView as TermView
from torch_rgmp.features._views import TokenView as TokenView
from torch_rgmp.features._views import View as View

__all__ = [
    "Copies",
    "FeatureScaler",
    "Features",
    "FileLayout",
    "RowParts",
    "Scaled",
    "ScoreScale",
    "TableEncoder",
    "find_copies",
    "problem_of_scale",
    "row_groups",
    "score_columns",
    "score_matrix",
    "score_scale",
]
