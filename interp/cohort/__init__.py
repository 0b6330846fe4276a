"""From coded tables to labelled records."""
