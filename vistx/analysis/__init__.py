"""Work out from the recorded calls what each step did, and what each output is."""
