"""The rules about what an image's values stand for: their range, centre and colour order."""
