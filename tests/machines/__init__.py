"""Throwaway machines with a real systemd; docs/testing.md is the manual."""
