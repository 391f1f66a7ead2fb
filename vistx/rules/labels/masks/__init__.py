"""The rules of label masks, and the evidence that they share."""
