"""The rating app: a page for raters, and a larger one for admins."""
