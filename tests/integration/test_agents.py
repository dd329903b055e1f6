"""Real agent programs, against mocks of their model APIs."""

import re

import pytest

from support.model import messages_api

pytestmark = pytest.mark.clients


def test_claude_code_finishes_a_turn_with_a_placeholder(unitbox, policy, secret, serve, ca, workspace):
    key = secret("model-key")
    (workspace / "number").write_text("6")
    server = serve("model.test", messages_api(
        key, 'echo "product=$(($(cat number) * 7)) key=$ANTHROPIC_API_KEY;" | tee answer'))
    path = policy(f"""
        [Process]
        Environment=ANTHROPIC_BASE_URL=https://model.test
        Environment=CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1

        [Filesystem]
        ReadOnly=/opt/npm

        [Network]
        AllowPrivate={server.address}/32
        TrustCA={ca.path}

        [Credential model]
        Type=static
        Secret=model-key
        Header=x-api-key
        Variable=ANTHROPIC_API_KEY
        Allow=POST model.test/v1/messages
    """)

    result = unitbox("run", "--policy", path, "--workspace", workspace, "--changes", "discard", "--",
                     "/opt/npm/bin/claude", "-p", "go", "--dangerously-skip-permissions", timeout=120)

    assert result.status == 0, result
    assert re.search(r"The shell said: .*product=42 key=[^;]+;", result.stdout), result
    assert key not in result.stdout + result.stderr
    assert len(server.requests) >= 2
    assert {request.headers["x-api-key"] for request in server.requests} == {key}
    assert not any(key.encode() in request.body for request in server.requests)
    assert not (workspace / "answer").exists()
