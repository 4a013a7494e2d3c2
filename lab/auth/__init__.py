"""Accounts, and the login in front of the apps."""
