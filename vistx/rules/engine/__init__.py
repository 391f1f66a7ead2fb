"""Run the rules on items, and add up their violations to findings."""
