"""What `exact` learns of how a model treats a batch, by trying it on noise."""
