"""The lifecycle: claim a batch, call its providers, commit, and drain the outbox. It sees only protocols."""
