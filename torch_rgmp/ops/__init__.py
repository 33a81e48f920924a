"""The arithmetic under the modules of `torch_rgmp.nn`. Not public API.

Every back end of the layer computes, for `x [B, L, d_in]` and S slots (a slot is one
relation in one direction; see `routes.Layout`),

    out = x @ weights[S] + sum over s < S of f_s(A_s @ x @ weights[s])

where `signs[s]` names the activation `f_s`: 1 for max(0, .), -1 for min(0, .), 0 for none.
"""
