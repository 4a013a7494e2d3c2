"""The objects that Python programs, the CLI and the apps all work through."""
