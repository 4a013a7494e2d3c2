"""The dashboard's pages, and the parts that they share."""
