"""The paper's GRU. torch's own differs: it applies the reset gate after U_h, not before."""

import torch
from torch import Tensor, nn


class Gru(nn.Module):
    """The last state of each sequence, from h = 0:

    r = sigmoid(W_r x + U_r h),  z = sigmoid(W_z x + U_z h)
    c = tanh(W_h x + U_h (r ⊙ h)),  h ← (1 − z) ⊙ h + z ⊙ c
    """

    def __init__(self, input_dim: int, state_dim: int) -> None:
        super().__init__()
        self.state_dim = state_dim
        self.w = nn.Linear(input_dim, 3 * state_dim, bias=False)  # W_r, W_z, W_h
        self.u_gates = nn.Linear(state_dim, 2 * state_dim, bias=False)  # U_r, U_z
        self.u_h = nn.Linear(state_dim, state_dim, bias=False)

    def forward(self, rows: Tensor, lengths: Tensor) -> Tensor:
        """[sequences, state], from sequences back to back in `rows` [steps, input]."""
        longest_first = lengths.argsort(descending=True, stable=True)
        steps = torch.arange(int(lengths.max()), device=rows.device)[:, None]
        is_running = steps < lengths[longest_first]  # [longest, sequences]
        by_step = ((lengths.cumsum(0) - lengths)[longest_first] + steps)[is_running]
        # Every step has another shape, and oneDNN would keep a 16-bit kernel for each.
        with torch.autocast(rows.device.type, enabled=False):
            h = torch.zeros(len(lengths), self.state_dim, device=rows.device)
            finished = []
            inputs = self.w(rows[by_step].float())
            for x in inputs.split(is_running.sum(1).tolist()) if len(inputs) else ():
                h, ended = h[: len(x)], h[len(x) :]
                finished.append(ended)
                x_gates, x_h = x.split(2 * self.state_dim, dim=1)
                r, z = torch.sigmoid(x_gates + self.u_gates(h)).chunk(2, dim=1)
                h = torch.lerp(h, torch.tanh(x_h + self.u_h(r * h)), z)
        return torch.cat([h, *reversed(finished)])[longest_first.argsort()]
