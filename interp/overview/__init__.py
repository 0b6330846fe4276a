"""What a cohort holds, before any model runs on it."""
