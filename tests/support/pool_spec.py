"""The pool's OpenAPI file, as a judge of requests and answers."""

import functools
import json
import re

import jsonschema

from support import CHECKOUT
from support.openapi import resolved

DOCUMENT = json.loads((CHECKOUT / "pool/openapi.json").read_text())


OPERATIONS = {
    (method.upper(), path): operation
    for path, methods in resolved(DOCUMENT["paths"], DOCUMENT).items()
    for method, operation in methods.items()
    if method != "parameters"
}
REFUSAL = resolved(DOCUMENT["components"]["responses"]["Refusal"], DOCUMENT)


def route_of(method, target):
    path = target.partition("?")[0]
    known = (route for _, route in OPERATIONS if re.fullmatch(re.sub(r"\{\w+\}", "[^/]*", route), path))
    return method, next(known, path)


def body_fields(route):
    """The schema of each field that the route's JSON body may have."""
    content = OPERATIONS[route].get("requestBody", {}).get("content", {})
    schema = content.get("application/json", {}).get("schema", {"properties": {}})
    return {key: field for part in schema.get("allOf", [schema]) for key, field in part["properties"].items()}


@functools.cache
def answer_judge(route, status, content_type):
    """It judges the answer, or each of its lines. There is none for an answer that the file lacks."""
    response = REFUSAL if status >= 400 else OPERATIONS[route]["responses"][str(status)]
    assert status < 400 or str(status) in response["description"]
    schema = response["content"][content_type]["schema"] if status != 204 else {}
    return jsonschema.Draft202012Validator(schema)


@functools.cache
def request_judge(route):
    return jsonschema.Draft202012Validator({"properties": body_fields(route), "additionalProperties": False})
