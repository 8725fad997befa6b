"""What the tests of both OpenAPI files need."""


def resolved(node, document):
    """With each $ref replaced by what it refers to."""
    if isinstance(node, list):
        return [resolved(item, document) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        _, _, kind, name = node["$ref"].split("/")
        return resolved(document["components"][kind][name], document)
    return {key: resolved(value, document) for key, value in node.items()}
