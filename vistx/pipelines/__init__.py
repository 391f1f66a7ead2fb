"""A pipeline as data: its JSON form and its Python form."""
