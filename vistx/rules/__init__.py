"""The rules that name mistakes, one class for each code, and the engine that runs them."""
