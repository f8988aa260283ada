"""Model providers, prices and spending."""
