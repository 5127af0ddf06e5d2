"""Requests that schemathesis draws from /openapi.json, valid and not."""

import pathlib
import subprocess
import sys

from ..processes import serving


def test_every_answer_fits_the_published_schema(folders, tmp_path):
    """With one model of each kind, so that any name selects it."""
    checks = "not_a_server_error,negative_data_rejection,ignored_auth,unsupported_method,"
    checks += ",".join(
        f"{x}_conformance" for x in ("status_code", "content_type", "response_schema")
    )
    models = [folders[name] for name in ("chat", "embed", "rank")]
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"body.model" = "any"\n')
    with serving(*models, "--context", 128) as server:
        command = [pathlib.Path(sys.executable).with_name("schemathesis"), "run"]
        command += [f"{server.url}/openapi.json", "--checks", checks, "--seed", "0", "-n", "300"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout
        assert "Traceback" not in server.log.read_text()
        for path in "chat/completions", "completions", "embeddings", "rerank":
            assert server.metric(f'ndview_requests_total{{path="/v1/{path}",status="200"}}')
