"""Where batches are kept. Each store implements `core.store.Store`; `choose` picks one."""
