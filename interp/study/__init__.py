"""Study files: a cohort, a task and the wording of its prompts."""
