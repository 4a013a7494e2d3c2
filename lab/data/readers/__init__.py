"""From a file, folder or frame to numbered rows. Nothing here knows what the rows mean."""
