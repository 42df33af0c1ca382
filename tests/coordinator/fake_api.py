"""Stands in for the Client: objects by path, with optimistic locking."""

import itertools
import json

from agent.kube.errors import ApiError


class FakeApi:
    def __init__(self):
        self.objects = {}
        self.writes = []
        self.failures = {}
        """By path: the error that writes to it get."""
        self._versions = itertools.count(1)

    def set(self, path, whole):
        metadata = whole.get("metadata", {}) | {"resourceVersion": str(next(self._versions))}
        self.objects[path] = whole | {"metadata": metadata}
        return json.dumps(self.objects[path]).encode()

    async def get(self, path):
        if path not in self.objects:
            raise ApiError(404, "not found")
        return json.dumps(self.objects[path]).encode()

    async def list(self, path, parse, fieldSelector):
        node = fieldSelector.removeprefix("spec.nodeName=")
        pods = (whole for key, whole in self.objects.items() if "/pods/" in key and whole["spec"]["nodeName"] == node)
        return [parse(json.dumps(pod).encode()) for pod in pods]

    async def post(self, path, body):
        return self._write(f"{path}/{body['metadata']['name']}", body, body)

    async def delete(self, path, body):
        self.writes.append(path)

    async def put(self, path, body):
        return self._write(path, body, body)

    async def patch(self, path, body, kind=None):
        """Replaces top-level fields, which is all that the coordinator's patches amount to."""
        path = path.removesuffix("/status")
        if isinstance(body, list):
            values = {step["path"]: step["value"] for step in body}
            body = {"metadata": {"resourceVersion": values["/metadata/resourceVersion"]}, "status": values["/status"]}
        elif "metadata" not in body:
            body = body | {"metadata": self.objects[path]["metadata"]}
        fields = {key: value for key, value in body.items() if key != "metadata"}
        if "data" in fields:
            fields["data"] = {key: value for key, value in fields["data"].items() if value is not None}
        return self._write(path, body, self.objects[path] | fields)

    def _write(self, path, body, whole):
        if path in self.failures:
            raise self.failures[path]
        stored = self.objects.get(path, {}).get("metadata", {}).get("resourceVersion", "")
        if body["metadata"].get("resourceVersion", "") != stored:
            raise ApiError(409, "conflict")
        self.writes.append(path)
        return self.set(path, whole)
