"""Intake, scheduling, settling and reloading. It knows no step."""
