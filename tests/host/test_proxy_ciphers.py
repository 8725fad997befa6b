"""Where the proxy ends TLS, it works with the keys and ciphers that servers and clients use."""

import contextlib
import subprocess

import pytest
from support.egress import TOKEN, sandbox, world

P256 = "ec -pkeyopt ec_paramgen_curve:P-256"
SERVER = "api.test:9500"
# The machine's own settings may forbid some of what is tried here.
UNCONFIGURED = ["env", "OPENSSL_CONF=/dev/null"]


@contextlib.contextmanager
def serving(world, key, options="", signing=""):
    """Yields the root. It and the server's certificate both have that kind of key."""
    make = f"openssl req -x509 -newkey {key} -nodes {signing}"
    script = f"""{make} -subj /CN=root -keyout root.key -out root.pem &&
        {make} -subj /CN=leaf -keyout leaf.key -out leaf.pem -CA root.pem -CAkey root.key \
            -addext subjectAltName=DNS:api.test"""
    subprocess.run(script, shell=True, cwd=world.folder, check=True, capture_output=True)
    serve = f"openssl s_server -www -accept 203.0.113.20:9500 -cert leaf.pem -key leaf.key {options}"
    with world.internet.start(
        *UNCONFIGURED, *serve.split(), cwd=world.folder, stdout=subprocess.PIPE
    ) as server:
        try:
            assert b"ACCEPT\n" in iter(server.stdout.readline, b"")
            yield world.folder / "root.pem"
        finally:
            server.kill()


def fetch(sandbox, root, *options):
    """The guest trusts only the sandbox's CA, so a connection that was merely relayed would fail."""
    guest = sandbox(SERVER, secrets=[("TOKEN", [SERVER], TOKEN)], ca_files=[root])
    authority = root.with_name("authority.pem")
    authority.write_text(guest.proxy.ready["ca_certificate"].replace(root.read_text(), ""))
    reply = guest.run(*UNCONFIGURED, "curl", "-sS", "--cacert", authority, *options, f"https://{SERVER}/")
    guest.proxy.finish()
    assert "s_server -www" in reply.stdout, (reply.stderr, guest.proxy.find("connect"))


@pytest.mark.parametrize(
    ("key", "options", "signing"),
    [
        ("rsa:2048", "-ciphersuites TLS_AES_128_GCM_SHA256 -groups P-256", ""),
        ("rsa:2048", "-groups ffdhe2048", "-sha512 -sigopt rsa_padding_mode:pss"),
        ("rsa-pss", "-ciphersuites TLS_CHACHA20_POLY1305_SHA256", ""),
        ("ec -pkeyopt ec_paramgen_curve:P-384", "-groups P-384", "-sha384"),
        ("ec -pkeyopt ec_paramgen_curve:P-521", "-groups P-521", "-sha512"),
        ("ed25519", "-groups X25519", ""),
        ("ed448", "-groups X448", ""),
        (P256, "-tls1_2 -cipher ECDHE-ECDSA-CHACHA20-POLY1305", ""),
        (P256, "-tls1_2 -cipher ECDHE-ECDSA-AES128-SHA256 -no_etm", ""),
        ("rsa:2048", "-tls1_2 -cipher ECDHE-RSA-AES128-GCM-SHA256", ""),
        ("rsa:2048", "-tls1_2 -cipher ECDHE-RSA-AES256-SHA", ""),
        ("rsa:2048", "-tls1_2 -cipher AES256-SHA256", ""),
    ],
)
def test_a_secret_s_server_may_use_any_usual_key_and_cipher(world, sandbox, key, options, signing):
    with serving(world, key, options, signing) as root:
        fetch(sandbox, root)


@pytest.mark.parametrize(
    "options",
    [
        "--tls13-ciphers TLS_CHACHA20_POLY1305_SHA256 --curves P-384",
        "--tls-max 1.2 --ciphers ECDHE-ECDSA-AES128-GCM-SHA256",
        "--tls-max 1.2 --ciphers ECDHE-ECDSA-AES256-SHA384 --curves P-256",
    ],
)
def test_a_client_may_use_any_usual_cipher(world, sandbox, options):
    with serving(world, P256) as root:
        fetch(sandbox, root, *options.split())
