"""Try each edit to a pipeline before offering it to the user.

`trial` runs an edit and judges the outcome against a goal. There are two goals: that a finding is
gone (`offers`), and that the images come out normalised (`normalizing`).
"""
