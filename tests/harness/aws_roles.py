"""Stands in for AWS STS and the EKS Pod Identity agent, and judges signatures by AWS's own code."""

import base64
import json
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from unittest.mock import patch
from urllib.parse import parse_qsl, urlsplit

from aws_msk_iam_sasl_signer import MSKAuthTokenProvider  # type: ignore[import-untyped]
from botocore.auth import SigV4QueryAuth  # type: ignore[import-untyped]
from botocore.awsrequest import AWSRequest  # type: ignore[import-untyped]
from botocore.credentials import (  # type: ignore[import-untyped]
    CredentialProvider,
    Credentials,
)

from .process import NO_AMBIENT_KEYS
from .stand_in import BackgroundServer

REGION = "eu-west-1"
ROLE = "arn:aws:iam::123456789012:role/shop"
SESSION_TOKEN = "s3cret+session/token=="


def secret_of(key_id: str) -> str:
    """As the secured broker's validator has it."""
    return f"s3cret/{key_id}"


def parameters(url: str) -> dict[str, str]:
    return dict(parse_qsl(urlsplit(url).query))


def key_of(url: str) -> str:
    return parameters(url)["X-Amz-Credential"].split("/")[0]


def _keys_and_time(url: str) -> tuple[Credentials, datetime]:
    key_id = key_of(url)
    token = SESSION_TOKEN if key_id.startswith("ASIA") else None
    time = datetime.strptime(parameters(url)["X-Amz-Date"], "%Y%m%dT%H%M%S%z")
    return Credentials(key_id, secret_of(key_id), token), time


def signed_by_aws(like: str) -> str:
    """The URL in the token that AWS's signer for MSK makes with the same key at the same time."""
    keys, time = _keys_and_time(like)
    provider = CredentialProvider()
    provider.load = lambda: keys
    with patch("botocore.auth.get_current_datetime", return_value=time):
        token, _ = MSKAuthTokenProvider.generate_auth_token_from_credentials_provider(
            REGION, provider
        )
    return base64.urlsafe_b64decode(token + "==").decode()


class AwsRoles(BackgroundServer):
    """Issues keys whose IDs say how they were got: ASIAIRSA, ASIAAGENT or ASIAASSUMED."""

    def __init__(self, folder: Path, lifetime: int = 3600, host: str = "127.0.0.1") -> None:
        super().__init__((host, 0), _Handler)
        self.url = f"http://{host}:{self.server_port}"
        self.lifetime = lifetime
        self.token_file = folder / "aws-token"
        self.token_file.write_text("s3cret-of-the-pod")
        self.sessions: list[str] = []

    def environment(self, kind: str) -> dict[str, str]:
        """What EKS gives a container, for `IRSA` or for the `AGENT`."""
        variables = {
            "IRSA": {"AWS_ROLE_ARN": ROLE, "AWS_WEB_IDENTITY_TOKEN_FILE": str(self.token_file)},
            "AGENT": {
                "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{self.url}/v1/credentials",
                "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": str(self.token_file),
            },
        }
        where = {"AWS_REGION": REGION, "AWS_DEFAULT_REGION": REGION, "AWS_ENDPOINT_URL": self.url}
        return {**NO_AMBIENT_KEYS, **where, **variables[kind]}


class _Handler(BaseHTTPRequestHandler):
    server: AwsRoles

    def do_GET(self) -> None:
        if self.path != "/v1/credentials":
            url = self.server.url + self.path
            self._sts(parameters(url), "ASIAASSUMED", self._is_signed(url))
        elif self.headers["authorization"] == self.server.token_file.read_text():
            self._answer(200, json.dumps(self._keys("ASIAAGENT", "Token")))
        else:
            self._answer(400, "Service account token cannot be parsed")

    def do_POST(self) -> None:
        form = dict(parse_qsl(self.rfile.read(int(self.headers["content-length"])).decode()))
        self._sts(form, "ASIAIRSA", form["WebIdentityToken"] == self.server.token_file.read_text())

    def _is_signed(self, url: str) -> bool:
        keys, time = _keys_and_time(url)
        given = {name: it for name, it in parameters(url).items() if not name.startswith("X-Amz")}
        request = AWSRequest("GET", self.server.url, params=given)
        with patch("botocore.auth.get_current_datetime", return_value=time):
            SigV4QueryAuth(keys, "sts", REGION, 900).add_auth(request)
        return parameters(request.url) == parameters(url)

    def _sts(self, form: dict[str, str], key_id: str, is_allowed: bool) -> None:
        if not is_allowed or (form["RoleArn"], form["Version"]) != (ROLE, "2011-06-15"):
            error = "<Type>Sender</Type><Code>AccessDenied</Code><Message>s3cret</Message>"
            self._answer(403, f"<ErrorResponse><Error>{error}</Error></ErrorResponse>")
            return
        self.server.sessions.append(form["RoleSessionName"])
        keys = self._keys(key_id, "SessionToken")
        xml = "".join(f"<{name}>{value}</{name}>\n" for name, value in keys.items())
        for name in ("Credentials", f"{form['Action']}Result", f"{form['Action']}Response"):
            xml = f"<{name}>\n{xml}</{name}>\n"
        self._answer(200, xml)

    def _keys(self, key_id: str, name_of_token: str) -> dict[str, str]:
        expiry = datetime.now(UTC) + timedelta(seconds=self.server.lifetime)
        return {
            "AccessKeyId": key_id,
            "SecretAccessKey": secret_of(key_id),
            name_of_token: SESSION_TOKEN,
            "Expiration": expiry.strftime("%Y-%m-%dT%H:%M:%SZ"),
        }

    def _answer(self, status: int, body: str) -> None:
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body.encode())
