"""hypotest: declare a circuit hypothesis, and try to falsify it.

Names load on first use, so that importing hypotest does not import torch.
"""
