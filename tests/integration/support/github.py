"""Mocks of git over HTTP, and of the parts of GitHub that git, Git LFS and gh use."""

import base64
import hashlib
import json
import subprocess

from .server import Response


def git_backend(root):
    def handle(request):
        path, _, query = request.path.partition("?")
        reply = subprocess.run(["git", "http-backend"], input=request.body, stdout=subprocess.PIPE, env={
            "GIT_PROJECT_ROOT": str(root), "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "agent",
            "REQUEST_METHOD": request.method, "PATH_INFO": path, "QUERY_STRING": query,
            "CONTENT_TYPE": request.headers.get("Content-Type", "")}).stdout
        head, _, body = reply.partition(b"\r\n\r\n")
        return Response(200, body, dict(line.split(": ", 1) for line in head.decode().splitlines()))

    return handle


class GitHub:
    """Serves `root`/example/shop.git. Anyone may read it, and `token` may write."""

    def __init__(self, serve, root, token):
        self.git, self.token, self.objects, self.pulls = git_backend(root), token, {}, []
        serve("github.com", self._site)
        serve("api.github.com", self._api)
        for name in ("github-cloud.s3.amazonaws.com", "github-cloud.githubusercontent.com", "lfs.github.com",
                     "release-assets.githubusercontent.com"):
            serve(name, self._storage)

    def _may_write(self, request):
        scheme, _, value = request.headers.get("Authorization", "").partition(" ")
        return self.token == (base64.b64decode(value).decode().split(":")[1] if scheme == "Basic" else value)

    def _site(self, request):
        writes = "git-receive-pack" in request.path or "/locks/" in request.path or (
            request.path.endswith("/batch") and json.loads(request.body)["operation"] == "upload")
        if (writes or "Authorization" in request.headers) and not self._may_write(request):
            return Response(401, headers={"WWW-Authenticate": 'Basic realm="GitHub"'})
        if request.path == "/example/shop/releases/download/v1/tool":
            return self._asset()
        if "/info/lfs/" in request.path:
            return Response(200, json.dumps(self._lfs(json.loads(request.body))),
                            {"Content-Type": "application/vnd.git-lfs+json"})
        return self.git(request)

    def _lfs(self, asked):
        def actions(oid):
            path = f"/alambic/media/1/{oid}"
            if asked["operation"] == "download":
                return {"download": {"href": f"https://github-cloud.githubusercontent.com{path}?sig=signed"}}
            return {"upload": {"href": f"https://github-cloud.s3.amazonaws.com{path}?actor_id=1",
                               "header": {"Authorization": "AWS4-HMAC-SHA256 signed"}},
                    "verify": {"href": f"https://lfs.github.com/example/shop/objects/{oid}/verify",
                               "header": {"Authorization": "RemoteAuth signed"}}}

        if "objects" not in asked:
            return {"ours": [], "theirs": []}
        return {"objects": [one | {"actions": actions(one["oid"])} for one in asked["objects"]]}

    def _asset(self):
        return Response(302, "", {"Location": "https://release-assets.githubusercontent.com/1?jwt=signed"})

    def _storage(self, request):
        if "signed" not in request.path + request.headers.get("Authorization", ""):
            return Response(403)
        if request.method == "PUT":
            self.objects[hashlib.sha256(request.body).hexdigest()] = request.body
        if request.method != "GET":
            return Response(200)
        return Response(200, self.objects.get(request.path.partition("?")[0].split("/")[-1], b"released\n"))

    def _api(self, request):
        if not self._may_write(request):
            return Response(401)
        if request.path == "/graphql":
            return Response(200, {"data": self._graphql(json.loads(request.body))})
        asset = "/repos/example/shop/releases/assets/1"
        if request.path == "/repos/example/shop/releases/tags/v1":
            return Response(200, {"tag_name": "v1",
                                  "assets": [{"name": "tool", "url": f"https://api.github.com{asset}"}]})
        return self._asset() if request.path == asset else Response(404)

    def _graphql(self, asked):
        if "createPullRequest" in asked["query"]:
            self.pulls.append(asked["variables"]["input"])
            return {"createPullRequest": {"pullRequest": {"url": "https://github.com/example/shop/pull/1"}}}
        if "pullRequests" in asked["query"]:
            return {"repository": {"pullRequests": {"nodes": []}}}
        if "release(" in asked["query"]:
            return {"repository": {"release": None}}
        repository = {"id": "R1", "name": "shop", "owner": {"login": "example"}, "viewerPermission": "WRITE",
                      "defaultBranchRef": {"name": "main"}}
        return {"repository": repository, "repo_000": repository, "viewer": {"login": "tester"}}
