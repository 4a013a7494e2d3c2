"""Logic that migrations share, as it was in a release. Only they import it, and it never changes."""
