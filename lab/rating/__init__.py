"""Who rates what, and how far raters agree."""
