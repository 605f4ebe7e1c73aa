"""Certificates as a user would bring them: made by openssl, with an RSA key in the traditional form."""

import subprocess
from typing import NamedTuple


class OwnCertificate(NamedTuple):
    """The paths of a server's certificate, its key and the authority that signed it."""

    certificate: object
    key: object
    authority: object


def own_certificate(folder, names="DNS:localhost"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "extensions").write_text(f"subjectAltName={names}\nauthorityKeyIdentifier=keyid\n")
    for command in (
        "req -x509 -newkey rsa:2048 -nodes -keyout ca.key -out ca.pem -subj /CN=Team -addext keyUsage=keyCertSign",
        "genrsa -traditional -out server.key 2048",
        "req -new -key server.key -out server.csr -subj /CN=server",
        "x509 -req -in server.csr -CA ca.pem -CAkey ca.key -out server.crt -extfile extensions",
    ):
        subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)
    return OwnCertificate(folder / "server.crt", folder / "server.key", folder / "ca.pem")
