"""`vistx.show`, and the sheets of pictures that it makes."""
