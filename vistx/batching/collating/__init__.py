"""The parts of `pad_collate`: telling the fields of a sample apart, and padding each."""
