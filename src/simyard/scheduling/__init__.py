"""Solving, validation and rendering of schedules for capcoal instances."""
