"""One folder in which agents list, read, search and change files, and run commands."""
