import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from retrieve.gru import Gru


@given(st.lists(st.integers(0, 5), min_size=1, max_size=6))
def test_the_last_states_equal_the_papers_equations(lengths):
    torch.manual_seed(0)
    gru, rows = Gru(3, 4), torch.randn(sum(lengths), 3)
    w_r, w_z, w_h = np.split(gru.w.weight.detach().numpy(), 3)
    u_r, u_z = np.split(gru.u_gates.weight.detach().numpy(), 2)
    u_h = gru.u_h.weight.detach().numpy()
    expected = []
    for sequence in rows.split(lengths):
        h = np.zeros(4)
        for x in sequence.numpy():
            r, z = expit(w_r @ x + u_r @ h), expit(w_z @ x + u_z @ h)
            h = (1 - z) * h + z * np.tanh(w_h @ x + u_h @ (r * h))
        expected.append(h)
    np.testing.assert_allclose(gru(rows, torch.tensor(lengths)).detach(), expected, atol=1e-6)
