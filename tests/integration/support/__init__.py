"""What the integration tests share. conftest.py makes fixtures of it."""
