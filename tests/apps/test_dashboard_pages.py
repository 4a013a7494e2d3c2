"""Every page of the dashboard in a real browser, with data and without, and who may see it."""
