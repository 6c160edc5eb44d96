"""Searches for better texts for a team, and judges the result on cases that the search never saw."""
