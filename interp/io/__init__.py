"""Tables and documents, in from users' files and out as results."""
