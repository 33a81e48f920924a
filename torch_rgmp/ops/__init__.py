"""The arithmetic under the modules of `torch_rgmp.nn`. Not public API.

Every back end of the layer computes, for `x [B, L, d_in]` and S slots (a slot is one
relation in one direction; see `routes.Layout`),

    out = x @ weights[S] + sum over s < S of f_s(A_s @ x @ weights[s])

where `signs[s]` gives the activation `f_s`: 1 for max(0, .), -1 for min(0, .), 0 for none, or else
a function of rows `[N, d_out]`. `scale` holds the entries of `A_s`: `[E]`, or `[B, E]` if each
sample has its own, or `None` for ones.
"""
