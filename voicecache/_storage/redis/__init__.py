"""The shared store: Redis, Redis Cluster or Valkey."""
