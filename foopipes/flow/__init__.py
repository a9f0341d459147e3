"""Compiles steps, and runs one message through them. It knows no queue."""
