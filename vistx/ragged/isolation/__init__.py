"""Run the user's model without leaving a change in it."""
