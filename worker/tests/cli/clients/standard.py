import asyncio
import http.client
import json
import smtplib
import socket
import ssl
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit


def failure(work):
    try:
        work()
    except OSError as error:
        return str(error)
    raise AssertionError("it did not fail")


def fetch(*given, **options):
    return urllib.request.urlopen(*given, **options).read()


async def over_streams(url):
    reader, writer = await asyncio.open_connection(
        url.hostname, url.port, ssl=url.scheme == "https"
    )
    writer.write(b"GET /meet HTTP/1.0\r\nHost: localhost\r\n\r\n")
    return int((await reader.read()).rpartition(b"\n")[2])


async def gather(url):
    return await asyncio.gather(*(over_streams(url) for _ in range(8)))


def messages(base, url):
    seen = json.loads(fetch(f"{base}/echo?a=%C3%A9", "é".encode()))
    assert (seen["line"], seen["body"]) == ("POST /echo?a=%C3%A9", "é")
    assert seen["host"] == url.netloc and seen["user-agent"].startswith("Python-urllib")
    assert "404" in failure(lambda: fetch(f"{base}/missing"))
    cookies = urllib.request.build_opener(urllib.request.HTTPCookieProcessor())
    assert json.load(cookies.open(f"{base}/login"))["cookie"] == "session=7"
    assert "cookie" not in json.loads(fetch(f"{base}/login"))
    large = bytes(range(256)) * 20_000
    assert fetch(f"{base}/mirror", large) == large

    kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
    connection = kind(url.netloc)
    connection.connect()
    time.sleep(0.01)
    connection.request("HEAD", "/missing")
    head = connection.getresponse()
    assert (head.getheader("Content-Length"), head.read()) == ("7", b"")
    connection.request("PUT", "/mirror", iter([b"in ", b"chunks"]), {"Expect": "100-continue"})
    assert connection.getresponse().read() == b"in chunks"


def failures(base, url):
    refused = failure(lambda: fetch(f"{url.scheme}://other.invalid/"))
    assert "--allow-host other.invalid" in refused, refused
    begun = time.monotonic()
    assert "timed out" in failure(lambda: fetch(f"{base}/hang", timeout=0.2))
    assert 0.2 <= time.monotonic() - begun < 20
    assert "only HTTP" in failure(lambda: smtplib.SMTP(url.hostname, url.port))
    raw = socket.create_connection((url.hostname, url.port))
    assert "another protocol" in failure(lambda: raw.sendall(b"*1\r\n$4\r\nPING\r\n"))
    datagrams = socket.socket(type=socket.SOCK_DGRAM)
    assert "UDP" in failure(lambda: datagrams.sendto(b"x", ("127.0.0.1", url.port)))
    elsewhere = urllib.request.Request(base, headers={"Host": "other.invalid"})
    assert "another host" in failure(lambda: fetch(elsewhere))
    assert "certificate" in failure(lambda: ssl.create_default_context().load_cert_chain("a"))


def handler(base: str):
    url = urlsplit(base)
    messages(base, url)
    with ThreadPoolExecutor(8) as pool:
        assert sorted(map(int, pool.map(fetch, [f"{base}/meet"] * 8))) == list(range(8))
    assert sorted(asyncio.run(gather(url))) == list(range(8))
    failures(base, url)
    return "passed"
