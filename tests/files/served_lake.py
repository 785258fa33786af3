"""What the tests of `topicveil serve` share."""

import json

import yaml

from harness import topicveil
from harness.control import resource
from harness.service import Service
from harness.service_client import ServiceClient

RULES = [
    {"field": "ssn", "action": "encrypt"},
    {"field": "banned", "action": "block"},
    {
        "direction": "fetch",
        "field": "zip",
        "action": "mask",
        "mask": {"string": "hidden"},
        "when": '!("payroll" in workload.roles)',
    },
    {
        "direction": "fetch",
        "in": "payload",
        "action": "block",
        "when": 'topic == "hr.staff" && record.hasLeft && !("payroll" in workload.roles)',
    },
]
PAYROLL = {
    "serviceAccounts": ["hr/payroll"],
    "keys": ["default"],
    "roles": ["payroll"],
    "purposes": ["salary"],
}
ANALYSTS = {"groups": ["analysts"], "roles": ["analyst"]}
ANN = {"users": ["ann"], "keys": ["default"]}
CALLERS = {
    "payroll": {"serviceAccount": "hr/payroll"},
    "ann": {"user": "ann"},
    "bob": {"user": "bob", "groups": ["analysts"]},
    "eve": {"user": "eve"},
}


def policy(*grants, rules=RULES):
    access = resource("AccessPolicy", "hr", topics=["hr.*"], grants=list(grants))
    rule_set = resource("PiiRule", "hr", topics=["hr.*"], rules=rules)
    return yaml.safe_dump_all([rule_set, access] if grants else [rule_set])


def person(number, **more):
    return {"id": number, "ssn": f"078-05-{number:04}", "zip": f"{10000 + number}", **more}


def jsonl(rows):
    return "".join(json.dumps(it) + "\n" for it in rows)


class Lake:
    """A service, not yet started, with a source `hr/NAME` for each folder that a test fills."""

    def __init__(self, folder, *arguments, env=None):
        self.folder, self.sources = folder, []
        grants = policy(PAYROLL, ANALYSTS, ANN)
        self.service = Service(folder / "service", grants, [], CALLERS, *arguments, env=env)

    def add(self, name, **settings):
        """Returns the source's folder."""
        path = self.folder / name
        path.mkdir()
        self.sources.append({"name": f"hr/{name}", "path": path} | settings)
        self.service.write_sources(self.sources)
        return path

    def protect(self, folder):
        """In place, as far as its reader can tell."""
        clear = folder.rename(folder.with_name(f"{folder.name}-clear"))
        keys = ["-f", self.service.policy, "--keyring", self.service.keyring]
        topicveil("protect", *keys, "--to", folder, clear, exits=1)

    def client(self, name, service=None):
        return ServiceClient(service or self.service, self.service.tokens[name])

    def cat(self, name, *arguments, exits=0):
        server = ["--server", self.service.url, "--server-ca", self.service.ca]
        token = {"TOPICVEIL_TOKEN": self.service.tokens[name]}
        return topicveil("cat", *server, *arguments, exits=exits, env=token)


def report(*services, output="json"):
    """Stops them, so that their last counts are in their logs."""
    for service in services:
        service.stop()
    done = topicveil("report", "-o", output, *(it.log_path for it in services))
    return json.loads(done.stdout) if output == "json" else done.stdout.decode()
