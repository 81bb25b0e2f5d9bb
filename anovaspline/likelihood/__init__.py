"""The log-likelihoods that a fit can maximise, behind one interface."""
