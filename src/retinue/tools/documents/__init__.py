"""A folder of documents as something to search: reading the files, ranking passages, following changes."""
