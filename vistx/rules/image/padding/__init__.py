"""The rules of padding that shows, or that nobody asked for."""
