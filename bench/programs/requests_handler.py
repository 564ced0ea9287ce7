import requests


def handler(url: bytes) -> str:
    return str(requests.get(url.decode(), timeout=600).status_code)
