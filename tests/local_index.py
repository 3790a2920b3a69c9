"""A package index on loopback, with wheels that hold metadata and one empty module."""

import base64
import contextlib
import functools
import hashlib
import http.server
import threading
import zipfile


def hashed(text):
    """The hash of a file, as a wheel's RECORD has it."""
    digest = hashlib.sha256(text.encode()).digest()
    return "sha256=" + base64.urlsafe_b64encode(digest).decode().rstrip("=")


class Index:
    def __init__(self, folder, url):
        self.folder = folder
        self.url = url

    def publish(self, name, version, *requires, more=None):
        """Adds a release, with `more` files by their paths, and returns its wheel."""
        module = name.replace("-", "_")
        info = f"{module}-{version}.dist-info"
        metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        metadata += [f"Provides-Extra: {extra}" for extra in ("cuda12", "and-cuda")]
        metadata += [f"Requires-Dist: {requirement}" for requirement in requires]
        files = {
            f"{module}.py": "",
            **(more or {}),
            f"{info}/METADATA": "\n".join(metadata) + "\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        record = "".join(f"{path},{hashed(text)},{len(text)}\n" for path, text in files.items())
        files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n"
        wheel = self.folder / name / f"{module}-{version}-py3-none-any.whl"
        wheel.parent.mkdir(exist_ok=True)
        with zipfile.ZipFile(wheel, "w") as archive:
            for path, text in files.items():
                archive.writestr(zipfile.ZipInfo(path), text)
        self.list_files(name)
        return wheel

    def list_files(self, name):
        links = [
            f'<a href="{path.name}#sha256={hashlib.sha256(path.read_bytes()).hexdigest()}">'
            f"{path.name}</a>"
            for path in (self.folder / name).glob("*.whl")
        ]
        (self.folder / name / "index.html").write_text("\n".join(links))


class _Handler(http.server.SimpleHTTPRequestHandler):
    def __init__(self, *arguments, login, **options):
        self.login = login
        super().__init__(*arguments, **options)

    def send_head(self):
        wanted = self.login and f"Basic {base64.b64encode(self.login.encode()).decode()}"
        if wanted and self.headers.get("Authorization") != wanted:
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="index"')
            self.send_header("Content-Length", "0")
            self.end_headers()
            return None
        return super().send_head()

    def end_headers(self):
        self.send_header("Cache-Control", "no-store")  # a test publishes between two commands
        super().end_headers()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serve(folder, login=None):
    """With `login`, as USER:PASSWORD, it answers no request without that."""
    folder.mkdir()
    handler = functools.partial(_Handler, directory=folder, login=login)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield Index(folder, f"http://127.0.0.1:{server.server_port}/")
        finally:
            server.shutdown()
