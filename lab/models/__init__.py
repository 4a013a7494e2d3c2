"""Loading, rendering, generating, scoring and saving, with torch."""
