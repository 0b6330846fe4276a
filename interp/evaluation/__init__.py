"""Models by conditions: predictions, their statistics, and what the replies say."""
