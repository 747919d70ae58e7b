"""The least HTTP that runs a batch at each vendor, with ids r0, r1 and so on."""

import json

import httpx

from aibatch_celery.testing.simulator import provider_settings

HEADERS = {
    "authorization": "Bearer sim-key",
    "x-goog-api-key": "sim-key",
    "anthropic-version": "2026-10-21",
    "ai-model-id": "acme/m",
}


class Clock:
    now = 1_800_000_000.0

    def __call__(self):
        return self.now


def chat(text, **fields):
    return {"model": "m", "messages": [{"role": "user", "content": text}], **fields}


def jsonl(lines):
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


class Driver:
    root = ""
    batches = "batches"
    id_field = "id"
    status_field = "status"
    body = staticmethod(chat)

    def __init__(self, sim, vendor, *, socket=False):
        self.http = httpx.Client(
            base_url=provider_settings(sim.url, vendor)[vendor]["base_url"] + self.root,
            headers=HEADERS,
            transport=httpx.HTTPTransport(verify=False) if socket else sim.transport,
        )

    def send(self, texts, **fields):
        return self.post({f"r{n}": self.body(text) for n, text in enumerate(texts)}, **fields)

    def create(self, texts, **fields):
        return self.send(texts, **fields).raise_for_status().json()[self.id_field]

    def run(self, body, **fields):
        """All that the vendor says about a batch of one request."""
        reply = self.post({"r0": body}, **fields)
        if not reply.is_success:
            return reply.text
        id = reply.json()[self.id_field]
        return json.dumps(self.retrieve(id)) + self.results(id)

    def retrieve(self, id):
        return self.http.get(f"{self.batches}/{id}").raise_for_status().json()

    def status(self, id):
        return self.retrieve(id)[self.status_field]

    def cancel(self, id):
        return self.http.post(f"{self.batches}/{id}/cancel")

    def results(self, id):
        return self.http.get(f"{self.batches}/{id}/results").text

    def upload(self, content, name="in.jsonl", **fields):
        return self.http.post("files", data={"purpose": "batch", **fields}, files={"file": (name, content)})

    def upload_lines(self, bodies, url="/v1/chat/completions"):
        lines = ({"custom_id": id, "method": "POST", "url": url, "body": body} for id, body in bodies.items())
        file = self.upload(jsonl(lines)).json()["id"]
        self.http.get(f"files/{file}")
        return file


class OpenAI(Driver):
    file_fields = ("output_file_id", "error_file_id")

    def post(self, bodies, endpoint="/v1/chat/completions", **fields):
        return self.post_file(self.upload_lines(bodies, endpoint), endpoint=endpoint, **fields)

    def post_file(self, file, **fields):
        defaults = {"input_file_id": file, "endpoint": "/v1/chat/completions", "completion_window": "24h"}
        return self.http.post("batches", json=defaults | fields)

    def results(self, id):
        files = filter(None, map(self.retrieve(id).get, self.file_fields))
        return "".join(self.http.get(f"files/{file}/content").text for file in files)


class UnderOpenAI(OpenAI):
    root = "/openai/v1"


class Mistral(OpenAI):
    root, batches = "/v1", "batch/jobs"
    file_fields = ("output_file", "error_file")

    def post(self, bodies, **fields):
        job = {"input_files": [self.upload_lines(bodies)], "endpoint": "/v1/chat/completions", "model": "m"}
        return self.http.post(self.batches, json=job | fields)


class Anthropic(Driver):
    root, batches, status_field = "/v1", "messages/batches", "processing_status"

    def body(self, text, **fields):
        return chat(text, max_tokens=2000) | fields

    def post(self, bodies):
        requests = [{"custom_id": id, "params": body} for id, body in bodies.items()]
        return self.http.post(self.batches, json={"requests": requests})


class OpenRouter(Driver):
    def post(self, bodies, **fields):
        requests = [{"custom_id": id, "body": body} for id, body in bodies.items()]
        batch = {"endpoint": "/v1/chat/completions", "model": "m", **fields, "requests": requests}
        return self.http.post("batches", json=batch)


class XAI(Driver):
    id_field = "batch_id"

    def post(self, bodies, endpoint="/v1/chat/completions"):
        return self.http.post(
            "batches", json={"name": "n", "input_file_id": self.upload_lines(bodies, endpoint)}
        )

    def status(self, id):
        batch = self.retrieve(id)
        return "rejected" if batch["cancel_by_xai_message"] else f"{batch['state']['num_pending']} pending"

    def cancel(self, id):
        return self.http.post(f"batches/{id}:cancel")


class Gemini(Driver):
    root, batches, id_field = "/v1beta", "", "name"

    def body(self, text, **fields):
        return {"contents": [{"role": "user", "parts": [{"text": text}]}], **fields}

    def post(self, bodies):
        requests = [{"request": body, "metadata": {"key": id}} for id, body in bodies.items()]
        batch = {"displayName": "n", "inputConfig": {"requests": {"requests": requests}}}
        return self.http.post("/models/m:batchGenerateContent", json={"batch": batch})

    def status(self, id):
        return self.retrieve(id)["metadata"]["state"]

    def cancel(self, id):
        return self.http.post(f"/{id}:cancel")

    def results(self, id):
        return json.dumps(self.retrieve(id).get("response"))


class Gateway(Driver):
    id_field = "batchId"

    def body(self, text):
        return {"prompt": [{"role": "user", "content": [{"type": "text", "text": text}]}]}

    def post(self, bodies, key=None, **fields):
        requests = [
            {"id": id, "type": "text", "modelId": "acme/m", "options": body} for id, body in bodies.items()
        ]
        headers = {"idempotency-key": key} if key else {}
        return self.http.post("batch/start", json={**fields, "requests": requests}, headers=headers)

    def retrieve(self, id):
        return self.http.post("batch/status", json={"batchId": id}).raise_for_status().json()

    def cancel(self, id):
        return self.http.post("batch/cancel", json={"batchId": id})

    def results(self, id):
        return self.http.post("batch/results", json={"batchId": id}).text


class Bedrock(Driver):
    batches, id_field = "model-invocation-job", "jobArn"

    def body(self, text, **fields):
        return {"messages": [{"role": "user", "content": [{"text": text}]}], **fields}

    def post(self, bodies, **fields):
        lines = ({"recordId": id, "modelInput": body} for id, body in bodies.items())
        self.http.put("s3/bucket/in.jsonl", content=jsonl(lines))
        job = {
            "jobName": "n",
            "roleArn": "arn:aws:iam::111122223333:role/r",
            "modelId": "m",
            "modelInvocationType": "Converse",
            "inputDataConfig": {"s3InputDataConfig": {"s3Uri": "s3://bucket/in.jsonl"}},
            "outputDataConfig": {"s3OutputDataConfig": {"s3Uri": "s3://bucket/out/"}},
        }
        return self.http.post(self.batches, json=job | fields)

    def retrieve(self, id):
        return super().retrieve(id[-12:])

    def cancel(self, id):
        return self.http.post(f"{self.batches}/{id[-12:]}/stop")

    def results(self, id, name="in.jsonl"):
        return self.http.get(f"s3/bucket/out/{id[-12:]}/{name}.out").text


DRIVERS = {
    "openai": OpenAI,
    "openai-compatible": OpenAI,
    "azure": UnderOpenAI,
    "groq": UnderOpenAI,
    "mistral": Mistral,
    "anthropic": Anthropic,
    "openrouter": OpenRouter,
    "xai": XAI,
    "gemini": Gemini,
    "gateway": Gateway,
    "bedrock": Bedrock,
}


def drive(sim, vendor, **options):
    return DRIVERS[vendor](sim, vendor, **options)
