"""Types and rules. Nothing here does I/O, and time comes in as an argument."""
