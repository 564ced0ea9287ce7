import asyncio
import os

import boto3
import httpx
import openai
import requests

# The hash of the header with the real key, which must not be in this file.
KEY = "e0b9bfcb20770d9a08a8a7d3bb07ba59f67d162b6604dbc2f05f5724b79c05bc"


async def gather(base):
    async with httpx.AsyncClient(timeout=60) as client:
        return await asyncio.gather(*(client.get(f"{base}/meet") for _ in range(8)))


def handler(base: str):
    for session in (requests.Session(), httpx.Client(follow_redirects=True)):
        assert session.get(f"{base}/login").json()["cookie"] == "session=7"
        assert session.post(f"{base}/mirror", json={"a": "é"}).json() == {"a": "é"}
        assert session.get(f"{base}/zipped").text == "unzipped"
        try:
            session.get("https://other.invalid/")
            raise AssertionError("it did not fail")
        except (requests.ConnectionError, httpx.TransportError) as error:
            assert "--allow-host other.invalid:443" in str(error), error
    assert sorted(it.json() for it in asyncio.run(gather(base))) == list(range(8))

    s3 = boto3.client("s3", "eu-west-1", endpoint_url=base)
    s3.put_object(Bucket="bucket", Key="a b/é", Body=b"stored")
    assert s3.get_object(Bucket="bucket", Key="a b/é")["Body"].read() == b"stored"

    assert os.environ["OPENAI_API_KEY"].startswith("dandelion.secret.")
    create = openai.OpenAI(base_url=f"{base}/v1").chat.completions.create
    asked = {"model": "m", "messages": []}
    assert create(**asked).choices[0].message.content == KEY
    assert [it.choices[0].delta.content for it in create(**asked, stream=True)] == [KEY] * 2
    return "passed"
