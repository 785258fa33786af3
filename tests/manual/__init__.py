"""The commands in the manual, and what the tests do with each."""
