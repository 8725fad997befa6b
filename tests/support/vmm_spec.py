"""The VMM's OpenAPI file, and the outline of Firecracker's, as tests use them."""

from dataclasses import dataclass

import yaml

from support import CHECKOUT
from support.openapi import resolved


def read_yaml(name):
    return yaml.load((CHECKOUT / name).read_text(), yaml.CSafeLoader)


DOCUMENT = read_yaml("docs/vmm-api.yaml")
FIRECRACKER = read_yaml("tests/fixtures/firecracker-api.yaml")


@dataclass
class Operation:
    method: str
    path: str  # with the example's id filled in
    when: str | None
    schema: dict  # of the request's body, or of a GET's answer
    example: dict | None


def _operations():
    for path, methods in resolved(DOCUMENT["paths"], DOCUMENT).items():
        for method in [name for name in methods if name != "parameters"]:
            entry = methods[method]
            content = (entry.get("requestBody") or entry["responses"]["200"])["content"]["application/json"]
            example = content.get("example")
            concrete = path.format(**example or {})
            operation = Operation(method.upper(), concrete, entry.get("x-when"), content["schema"], example)
            yield f"{method.upper()} {path}", operation


OPERATIONS = dict(_operations())
FAULT = resolved(DOCUMENT["components"]["schemas"]["Fault"], DOCUMENT)
