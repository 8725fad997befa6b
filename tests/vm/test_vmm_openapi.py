"""The server against docs/vmm-api.yaml: each example, and each way to depart from a schema."""

import copy
import json
import struct

import jsonschema
from support.vmm import initramfs, kernel, make_disk, private_network, spawn, work
from support.vmm_spec import FAULT, OPERATIONS

OF_ANOTHER_TYPE = {"string": 1, "integer": "1", "boolean": "true", "object": [], "array": {}}


def fields(schema, value, trail=()):
    """The way to each field of an example, with its schema and whether it is required."""
    if schema["type"] == "array":
        yield from fields(schema["items"], value[0], (*trail, 0))
    elif schema["type"] == "object":
        yield (*trail, "surprise"), schema["additionalProperties"] or None, False
        for name, field in schema.get("properties", {}).items():
            assert name in value or field.get("deprecated"), f"the example lacks {name}"
            if name in value:
                yield (*trail, name), field, name in schema.get("required", [])
                yield from fields(field, value[name], (*trail, name))


def values(field, is_required):
    """Values to try, each with whether the schema allows it."""
    if field is None:
        yield 1, False
        return
    yield OF_ANOTHER_TYPE[field["type"]], False
    if is_required:
        yield None, False
    if "enum" in field or "pattern" in field:
        yield True if field["type"] == "boolean" else "not this", False
    for value in field.get("enum", []):
        yield value, True
    if "minimum" in field:
        least, most = field["minimum"], field["maximum"]
        yield from [(least - 1, False), (least, True), (most, True), (most + 1, False), (1.5, False)]


def changed(example, trail, value):
    inner = body = copy.deepcopy(example)
    for step in trail[:-1]:
        inner = inner[step]
    inner[trail[-1]] = value
    return body


def probe(vmm, operation):
    """A value is blamed by name exactly when the schema forbids it."""
    for trail, field, is_required in fields(operation.schema, operation.example):
        for value, is_allowed in values(field, is_required):
            body = changed(operation.example, trail, value)
            status, answer = vmm.request(operation.method, operation.path, body)
            assert status in (204, 400)
            assert status == 204 or answer.keys() == FAULT["properties"].keys()
            names = {str(step) for step in trail[-2:]} if field is None else {trail[-1]}
            is_blamed = status == 400 and any(name in answer["fault_message"] for name in names)
            assert is_blamed != is_allowed, (operation.path, trail, value, answer)


def perform(vmm, operation):
    assert vmm.request(operation.method, operation.path, operation.example) == (204, None), operation.path


def check_state(vmm, state):
    """Each answer fits its schema, and each route that belongs to the other phase is refused."""
    assert vmm.get("/")["state"] == state
    for operation in OPERATIONS.values():
        if operation.method == "GET":
            jsonschema.Draft4Validator(operation.schema).validate(vmm.get(operation.path))
        elif operation.when == ("after" if state == "Not started" else "before"):
            message = vmm.refusal(operation.method, operation.path, **operation.example)
            assert message.endswith(f"is allowed only {operation.when} the VM has started")


def test_the_server_does_what_its_specification_says(private_network, spawn):
    load, act = OPERATIONS["PUT /snapshot/load"], OPERATIONS["PUT /actions"]
    vmm = spawn()
    (vmm.folder / "vmlinux").symlink_to(kernel())
    (vmm.folder / "initrd.cpio").symlink_to(initramfs())
    make_disk(vmm.folder / "data.img")
    make_disk(vmm.folder / "base.img")
    (vmm.folder / "data.extents").write_bytes(struct.pack("<4Q", 0, 4096, 0, 4096))
    (vmm.folder / "data.marks").write_bytes(bytes(4096))
    (vmm.folder / "vm.ranges").write_bytes(struct.pack("<2Q", 0, 4096))

    def go_through(when):
        for operation in OPERATIONS.values():
            if operation.when == when and operation is not load:
                probe(vmm, operation)
                perform(vmm, operation)

    check_state(vmm, "Not started")
    probe(vmm, load)
    go_through("before")
    probe(vmm, OPERATIONS["PUT /drive-limits"])
    perform(vmm, OPERATIONS["PUT /drive-limits"])
    config = vmm.get("/vm/config")
    vmm.put("/actions", action_type="InstanceStart")
    vmm.wait_for_console("READY")
    check_state(vmm, "Running")
    assert vmm.get("/vm/config") == config
    vmm.run("echo 0 >/proc/sys/kernel/ctrl-alt-del")  # or that action would end the guest
    probe(vmm, act)
    perform(vmm, act)
    go_through("after")
    check_state(vmm, "Paused")
    assert "[anonymous-instance:vm:INFO] saved" in (vmm.folder / "vmm.log").read_text()
    assert json.loads((vmm.folder / "metrics.jsonl").read_text().splitlines()[-1])["vcpu"]["exits"] > 0
    vmm.stop()

    clone = spawn()
    for name in ("vm.state", "vm.memory", "data.img", "base.img", "data.extents", "data.marks"):
        (clone.folder / name).symlink_to(vmm.folder / name)
    (clone.folder / "vm.pages").write_bytes(struct.pack("<6I", 0, 16, 0, 4096, 256, 1))
    (clone.folder / "vm.extents").write_bytes(struct.pack("<4Q", 8192, 4096, 0, 8192))
    perform(clone, load)
    check_state(clone, "Running")
    clone.vsock_path = clone.folder / "clone.vsock"
    for section in ("drives", "drive-limits", "entropy", "balloon"):
        assert clone.get("/vm/config")[section] == config[section]
    assert clone.run("cat /sys/class/net/eth0/address") == config["network-interfaces"][0]["guest_mac"]

    # What GET /vm/config gave is a configuration file.
    for name in ("vmlinux", "initrd.cpio", "data.img"):
        config = json.loads(json.dumps(config).replace(f'"{name}"', f'"{vmm.folder / name}"'))
    (vmm.folder / "vm.json").write_text(json.dumps(config))
    assert spawn("--config-file", vmm.folder / "vm.json").get("/vm/config") == config
