"""Each vendor's batch transport, limits and authentication."""
