"""Fixtures for what users keep for themselves."""

import shutil
from pathlib import Path

import pytest

from support.machine import output

SECRETS = Path("/var/lib/unitbox/secrets")


@pytest.fixture
def user_secret(unitbox):
    """user_secret(name, value, user): `unitbox secret set`. All users' secrets are removed after the test."""
    output("systemctl", "start", "unitbox-broker.socket")

    def store(name, value, user="tester"):
        result = unitbox("secret", "set", name, input=value, user=user)
        assert (result.status, result.stdout, result.stderr) == (0, "", "")
        return value

    yield store
    shutil.rmtree(SECRETS, ignore_errors=True)
