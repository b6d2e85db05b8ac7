"""Pytree to statistics: leaf names, the kernel, histograms, activations and probes."""
