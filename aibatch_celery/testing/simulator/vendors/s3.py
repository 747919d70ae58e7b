"""As much of S3 as a batch job needs: objects, listings and multipart uploads."""

import re
from collections.abc import Callable, Iterable
from html import escape, unescape

import httpx

from ..account import Account
from ..wire import Call, Refusal, Reply, iso, require, route
from .base import Vendor

OBJECT = "/s3/([^/]+/.+)"
ERROR_CODES = {400: "InvalidRequest", 403: "AccessDenied", 404: "NoSuchKey", 503: "SlowDown"}
ETAG = '"00000000000000000000000000000000"'
# moto wants a signature to be there, and does not check it.
UNCHECKED_SIGNATURE = {
    "authorization": "AWS4-HMAC-SHA256 Credential=sim/20270101/us-east-1/s3/aws4_request, Signature=0"
}


def elements(**fields: object) -> str:
    return "".join(
        f"<{name}>{escape(str(value))}</{name}>" for name, value in fields.items() if value is not None
    )


def document(root: str, content: str, status: int = 200) -> Reply:
    text = f'<?xml version="1.0" encoding="UTF-8"?><{root}>{content}</{root}>'
    return Reply(text.encode(), status, content_type="application/xml")


def texts(name: str, xml: str) -> list[str]:
    return [unescape(text) for text in re.findall(f"<{name}>(.*?)</{name}>", xml)]


class S3(Vendor):
    """Every bucket exists. An object is a file whose id is `bucket/key`."""

    def __init__(self, account: Account) -> None:
        super().__init__(account)
        self.multiparts: dict[str, dict[int, bytes]] = {}

    def refuse(self, call: Call, refusal: Refusal) -> Reply:
        code = refusal.code or ERROR_CODES.get(refusal.status, "InternalError")
        return document("Error", elements(Code=code, Message=refusal.message), refusal.status)

    def read_objects(self, prefix: str) -> dict[str, bytes]:
        """The objects whose path starts with `bucket/prefix`, wherever S3 is."""
        if not self.account.s3_endpoint:
            return {path: file.content for path, file in self.files.items() if path.startswith(prefix)}
        bucket, _, key = prefix.partition("/")
        with self._external() as s3:
            keys = texts("Key", s3.get(bucket, params={"list-type": 2, "prefix": key}).text)
            return {f"{bucket}/{key}": s3.get(f"{bucket}/{key}").raise_for_status().content for key in keys}

    def write_object(self, path: str, write: Callable[[], Iterable[bytes]]) -> None:
        if not self.account.s3_endpoint:
            self.store("batch_output", path, path, write=write)
            return
        with self._external() as s3:
            s3.put(path, content=b"".join(write())).raise_for_status()

    def _external(self) -> httpx.Client:
        return httpx.Client(
            base_url=self.account.s3_endpoint or "", headers=UNCHECKED_SIGNATURE, trust_env=False
        )

    @route("PUT", OBJECT, "upload")
    def put_object(self, call: Call, path: str) -> Reply:
        if "uploadId" in call.query:
            self.multiparts[call.query["uploadId"]][int(call.query["partNumber"])] = call.body
        else:
            self.store("batch", path, path, data=call.body)
        return Reply(headers={"etag": ETAG})

    @route("POST", OBJECT, "upload")
    def multipart(self, call: Call, path: str) -> Reply:
        bucket, _, key = path.partition("/")
        if "uploads" in call.query:
            id = self.account.new_id()
            self.multiparts[id] = {}
            return document("InitiateMultipartUploadResult", elements(Bucket=bucket, Key=key, UploadId=id))
        require(call.query["uploadId"] in self.multiparts, "No such upload.", 404, "NoSuchUpload")
        parts = self.multiparts.pop(call.query["uploadId"])
        data = b"".join(parts[int(number)] for number in texts("PartNumber", call.body.decode()))
        self.store("batch", path, path, data=data)
        return document("CompleteMultipartUploadResult", elements(Bucket=bucket, Key=key, ETag=ETAG))

    @route("GET", OBJECT, "download")
    @route("HEAD", OBJECT, "file")
    def get_object(self, call: Call, path: str) -> Reply:
        file = self.file(path)
        if asked := re.fullmatch(r"bytes=(\d+)-(\d*)", call.headers.get("range", "")):
            content, start = file.content, int(asked[1])
            part = content[start : int(asked[2]) + 1 if asked[2] else None]
            return Reply(
                part, 206, {"content-range": f"bytes {start}-{start + len(part) - 1}/{len(content)}"}
            )
        return self.download(file)

    @route("DELETE", OBJECT, "delete")
    def delete_object(self, call: Call, path: str) -> Reply:
        if "uploadId" in call.query:
            self.multiparts.pop(call.query["uploadId"], None)
        else:
            self.files.pop(path, None)
        return Reply(status=204)

    @route("POST", "/s3/{}/?", "delete")
    def delete_objects(self, call: Call, bucket: str) -> Reply:
        keys = texts("Key", call.body.decode())
        for key in keys:
            self.files.pop(f"{bucket}/{key}", None)
        return document("DeleteResult", "".join(f"<Deleted>{elements(Key=key)}</Deleted>" for key in keys))

    @route("PUT", "/s3/{}/?", "file")
    @route("HEAD", "/s3/{}/?", "file")
    def bucket(self, call: Call, bucket: str) -> Reply:
        return Reply()

    @route("GET", "/s3/{}/?", "file")
    def list_objects(self, call: Call, bucket: str) -> Reply:
        prefix, after = f"{bucket}/{call.query.get('prefix', '')}", call.query.get("continuation-token", "")
        paths = sorted(path for path in self.files if path.startswith(prefix) and path > after)
        page, more = self.page_from(paths, None, self.page_limit(call.query.get("max-keys"), 1000, 1000))
        content = elements(
            Name=bucket,
            KeyCount=len(page),
            IsTruncated="true" if more else "false",
            NextContinuationToken=more and page[-1],
        )
        for path in page:
            file = self.files[path]
            entry = elements(Key=path.partition("/")[2], LastModified=iso(file.created_at), Size=file.size)
            content += f"<Contents>{entry}</Contents>"
        return document("ListBucketResult", content)
