"""What is said to a model: conditions, phrases and answer forks. Text in, text out."""
