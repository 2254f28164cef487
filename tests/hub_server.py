"""
A loopback stand-in for the Hub, for the real client to talk to.

Each route follows the function of huggingface_hub 2.9 that its docstring names. Xet storage is not covered.
"""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from math import ceil
from tempfile import TemporaryDirectory
from urllib.parse import unquote, urlsplit

import pytest
import yaml
from huggingface_hub import constants, set_client_factory
from huggingface_hub.utils._http import default_client_factory

TOKEN = "hf_loopbackOnly"
USER = "your-name"
PART_BYTES = 100_000
REPO = r"([^/]+/[^/]+)"


@dataclass
class Repository:
    private: bool = False
    files: dict = field(default_factory=dict)
    messages: list = field(default_factory=list)

    @property
    def sha(self):
        return hashlib.sha1(repr(self.messages).encode()).hexdigest()


class RefusalError(Exception):
    def __init__(self, status, message, code=None):
        headers = {"X-Error-Message": message} | ({"X-Error-Code": code} if code else {})
        self.reply = status, {"error": message}, headers


def is_large(name):
    return name.endswith((".zip", ".mp4"))


def sha256(content):
    return hashlib.sha256(content).hexdigest()


class Hub(ThreadingHTTPServer):
    """``failures`` maps a route's name to the status that it answers, or to "cut" to break off in the middle."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories, self.objects, self.parts, self.failures, self.calls = {}, {}, {}, {}, []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    ROUTES = (
        ("POST", "/api/repos/create", "create"),
        ("POST", "/api/validate-yaml", "validate"),
        ("GET", f"/api/models/{REPO}(?:/revision/([^/]+))?", "info"),
        ("POST", f"/api/models/{REPO}/preupload/main", "preupload"),
        ("POST", f"/api/models/{REPO}/commit/main", "commit"),
        ("POST", f"/{REPO}.git/info/lfs/objects/batch", "batch"),
        ("PUT", r"/storage/(\w+)", "put_object"),
        ("PUT", r"/storage/(\w+)/(\d+)", "put_part"),
        ("POST", r"/storage/(\w+)/complete", "complete"),
        ("POST", "/lfs/verify", "verify"),
        ("GET|HEAD", r"/storage/(\w+)", "get_object"),
        ("GET|HEAD", f"/{REPO}/resolve/([^/]+)/(.+)", "resolve"),
    )

    def serve(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            name, arguments = self.route()
            self.server.calls.append(name)
            failure = self.server.failures.get(name)
            if isinstance(failure, int):
                raise RefusalError(failure, "Told to fail")
            status, content, headers = getattr(self, name)(*arguments)
        except RefusalError as refusal:
            failure, (status, content, headers) = None, refusal.reply
        if isinstance(content, dict):
            content, headers = json.dumps(content).encode(), headers | {"Content-Type": "application/json"}
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(key, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content[: len(content) // 2] if failure == "cut" else content)

    do_GET = do_HEAD = do_POST = do_PUT = serve

    def log_message(self, *_):
        """Keep the tests' output clean."""

    def route(self):
        for methods, pattern, name in self.ROUTES:
            if self.command in methods.split("|") and (match := re.fullmatch(pattern, unquote(urlsplit(self.path).path))):
                return name, match.groups()
        raise RefusalError(404, f"No route for {self.command} {self.path}")

    def logged_in(self):
        """hf_raise_for_status tells a bad token from a hidden repository by this very message."""
        if self.headers.get("Authorization") not in (None, f"Bearer {TOKEN}"):
            raise RefusalError(401, "Invalid credentials in Authorization header")
        return "Authorization" in self.headers

    def repository(self, repo_id, revision=None):
        repository, logged_in = self.server.repositories.get(repo_id), self.logged_in()
        if repository is None or (repository.private and not logged_in):
            raise RefusalError(404, "Not found", "RepoNotFound") if logged_in else RefusalError(401, "Invalid username")
        if revision not in (None, "main", repository.sha):
            raise RefusalError(404, "Invalid rev id", "RevisionNotFound")
        return repository

    def require_owner(self, repo_id):
        if not self.logged_in():
            raise RefusalError(401, "Invalid username")
        if not repo_id.startswith(f"{USER}/"):
            raise RefusalError(403, "No rights in this namespace")

    def create(self):
        """HfApi.create_repo"""
        request = json.loads(self.body)
        repo_id = f"{request['organization']}/{request['name']}"
        self.require_owner(repo_id)
        status = 409 if repo_id in self.server.repositories else 200
        self.server.repositories.setdefault(repo_id, Repository(request.get("visibility") == "private"))
        return status, {"url": f"{self.server.url}/{repo_id}"}, {}

    def validate(self):
        """HfApi._validate_yaml"""
        yaml.safe_load(json.loads(self.body)["content"].split("---\n")[1])
        return 200, {"errors": [], "warnings": []}, {}

    def info(self, repo_id, revision):
        """HfApi.model_info"""
        repository = self.repository(repo_id, revision)
        siblings = [{"rfilename": name} for name in repository.files]
        return 200, {"id": repo_id, "sha": repository.sha, "private": repository.private, "siblings": siblings}, {}

    def preupload(self, repo_id):
        """_commit_api._fetch_upload_modes"""
        self.require_owner(repo_id)
        names = [file["path"] for file in json.loads(self.body)["files"]]
        files = [{"path": name, "uploadMode": "lfs" if is_large(name) else "regular", "shouldIgnore": False} for name in names]
        return 200, {"files": files}, {}

    def batch(self, repo_id):
        """lfs.post_lfs_batch_info and lfs.lfs_upload. An object that is already stored gets no actions."""
        self.require_owner(repo_id)
        objects = json.loads(self.body)["objects"]
        for item in objects:
            address = f"{self.server.url}/storage/{item['oid']}"
            upload = {"href": address}
            if item["size"] > PART_BYTES:
                parts = {f"{n:05}": f"{address}/{n}" for n in range(1, ceil(item["size"] / PART_BYTES) + 1)}
                upload = {"href": f"{address}/complete", "header": {"chunk_size": str(PART_BYTES), **parts}}
            if item["oid"] not in self.server.objects:
                item["actions"] = {"upload": upload, "verify": {"href": f"{self.server.url}/lfs/verify"}}
        return 200, {"transfer": "basic", "objects": objects}, {}

    def put_object(self, oid):
        """lfs._upload_single_part"""
        self.server.objects[oid] = self.body
        return 200, b"", {}

    def put_part(self, oid, number):
        """lfs._upload_parts_iteratively"""
        self.server.parts[f"{oid}-{number}"] = self.body
        return 200, b"", {"ETag": f"{oid}-{number}"}

    def complete(self, oid):
        """lfs._upload_multi_part"""
        self.server.objects[oid] = b"".join(self.server.parts[part["etag"]] for part in json.loads(self.body)["parts"])
        return 200, {}, {}

    def verify(self):
        """lfs.lfs_upload"""
        request = json.loads(self.body)
        content = self.server.objects[request["oid"]]
        if (sha256(content), len(content)) != (request["oid"], request["size"]):
            raise RefusalError(422, "The object differs from its hash")
        return 200, {}, {}

    def commit(self, repo_id):
        """_commit_api._prepare_commit_payload and _commit_api._send_commit"""
        self.require_owner(repo_id)
        repository = self.repository(repo_id)
        header, *operations = map(json.loads, self.body.splitlines())
        files = dict(repository.files)
        for operation in operations:
            value = operation["value"]
            match operation["key"]:
                case "file":
                    files[value["path"]] = base64.b64decode(value["content"])
                case "lfsFile":
                    files[value["path"]] = self.server.objects[value["oid"]]
                case "deletedFile":
                    del files[value["path"]]
        repository.files = files
        repository.messages.append(header["value"]["summary"])
        return 200, {"commitUrl": f"{self.server.url}/{repo_id}/commit/{repository.sha}", "commitOid": repository.sha}, {}

    def resolve(self, repo_id, revision, name):
        """file_download.get_hf_file_metadata. Large files redirect to storage."""
        repository = self.repository(repo_id, revision)
        if name not in repository.files:
            raise RefusalError(404, "Entry not found", "EntryNotFound")
        content = repository.files[name]
        oid, headers = sha256(content), {"X-Repo-Commit": repository.sha}
        if not is_large(name):
            return 200, content, headers | {"ETag": f'"{oid[:40]}"'}
        self.server.objects[oid] = content
        link = {"Location": f"{self.server.url}/storage/{oid}", "X-Linked-Etag": f'"{oid}"', "X-Linked-Size": len(content)}
        return 302, b"", headers | link

    def get_object(self, oid):
        """file_download.http_get. The client allows a server to ignore ranges, as this one does."""
        return 200, self.server.objects[oid], {}


def loopback_client():
    """The usual client, except that it stops before sending anything to another host."""

    def check_host(request):
        assert request.url.host == "127.0.0.1", request.url

    client = default_client_factory()
    client.event_hooks["request"].append(check_host)
    return client


@contextmanager
def serving():
    """Point the client, here and in child processes, at a new server, logged in and away from the user's own files."""
    hub = Hub()
    with TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        switches = {"HF_HUB_DISABLE_XET": True, "HF_HUB_DISABLE_TELEMETRY": True, "HF_HUB_OFFLINE": False}
        # The caller may have set a timeout too large for a socket.
        switches["HF_HUB_ETAG_TIMEOUT"] = 10
        places = {"HF_HOME": home, "HF_HUB_CACHE": f"{home}/hub", "HF_TOKEN_PATH": f"{home}/token"}
        for name, value in (switches | places).items():
            patch.setattr(constants, name, value)
            patch.setenv(name, str(value))
        patch.setattr(constants, "ENDPOINT", hub.url)
        patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + "/{repo_id}/resolve/{revision}/{filename}")
        patch.setenv("HF_ENDPOINT", hub.url)
        patch.setenv("HF_TOKEN", TOKEN)
        patch.delenv("HUGGING_FACE_HUB_TOKEN", raising=False)
        patch.setenv("no_proxy", "127.0.0.1")
        set_client_factory(loopback_client)
        try:
            yield hub
        finally:
            set_client_factory(default_client_factory)
            hub.stop()
