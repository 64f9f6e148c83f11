"""Sharing one call among the ranks of a ``torch.distributed`` job."""
