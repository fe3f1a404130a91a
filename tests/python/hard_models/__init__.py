"""Small models of the kinds that break quantizers."""
