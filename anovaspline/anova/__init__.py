"""The ANOVA decomposition of a fit, with its bands, tests and importances."""
