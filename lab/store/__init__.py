"""All of the lab's SQL. Each module is a set of functions on a `Database`."""
