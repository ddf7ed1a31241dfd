"""Processes, launcher, signals, hardware and terminal."""
