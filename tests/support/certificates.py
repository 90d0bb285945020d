"""An authority of the tests' own, with its certificates in files."""

import ssl

import trustme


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

    def client_context(self, name=None):
        context = ssl.create_default_context(cafile=self.cacertfile)
        if name:
            context.load_cert_chain(*self.issue(name))
        return context

    @property
    def config(self):
        """The lines that give Tailrace or RabbitMQ the server's certificate."""
        return "".join(f"ssl_options.{key} = {getattr(self, key)}\n" for key in ("cacertfile", "certfile", "keyfile"))
