"""Shows its request."""

from dandelion import Request, Response


def handler(request: Request) -> Response:
    if request.path == "/page/copy":
        return Response(request.body)
    if request.path == "/page/header":
        return Response(headers={"Said": request.query["v"]})
    query, twice = request.query.get_all("q"), ", ".join(request.headers.get_all("TWICE"))
    shown = [request.method, request.path, query, twice, request.client, request.text]
    response = Response(shown, 201)
    for name, value in request.cookies.items():
        response.set_cookie(name, value)
    return response
