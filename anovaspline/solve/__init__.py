"""Penalised maximum likelihood: Newton steps, smoothing parameters and a verified rule."""
