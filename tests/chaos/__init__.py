"""Real workers, brokers and stores under kills, pauses, restarts and vendor faults."""
