"""An authority of the tests' own, with its certificates in files."""

import datetime
import ssl
from pathlib import Path

import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization


class Authority:
    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self._folder = folder
        self._authority = trustme.CA()
        self.cacertfile = str(folder / "authority.pem")
        self._authority.cert_pem.write_to_path(self.cacertfile)
        self.certfile, self.keyfile = self.issue("server")

    def issue(self, name):
        """Write a certificate for loopback whose common name is `name`. Returns its file and its key's."""
        issued = self._authority.issue_cert("localhost", "127.0.0.1", common_name=name)
        paths = str(self._folder / f"{name}.pem"), str(self._folder / f"{name}.key")
        issued.cert_chain_pems[0].write_to_path(paths[0])
        issued.private_key_pem.write_to_path(paths[1])
        return paths

    def revoke(self, certfile):
        """Append a revocation list that holds this certificate to `cacertfile`."""
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        issued = x509.load_pem_x509_certificate(Path(certfile).read_bytes())
        entry = x509.RevokedCertificateBuilder(issued.serial_number, now - day).build()
        revoked = x509.CertificateRevocationListBuilder(issued.issuer, now - day, now + day, [], [entry])
        key = serialization.load_pem_private_key(self._authority.private_key_pem.bytes(), None)
        with open(self.cacertfile, "ab") as file:
            file.write(revoked.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))

    def lock_key(self, password, keyfile=None):
        path = Path(keyfile or self.keyfile)
        key = serialization.load_pem_private_key(path.read_bytes(), None)
        form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        path.write_bytes(key.private_bytes(*form, serialization.BestAvailableEncryption(password)))

    def client_context(self, name=None):
        context = ssl.create_default_context(cafile=self.cacertfile)
        if name:
            context.load_cert_chain(*self.issue(name))
        return context

    @property
    def config(self):
        """The lines that give Tailrace or RabbitMQ the server's certificate."""
        return "".join(f"ssl_options.{key} = {getattr(self, key)}\n" for key in ("cacertfile", "certfile", "keyfile"))
