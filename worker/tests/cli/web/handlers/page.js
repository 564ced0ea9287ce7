// Shows its request.

/** @param {Request} request */
export async function handler(request) {
  const { method, headers } = request;
  const { pathname, searchParams: query } = new URL(request.url);
  if (pathname === "/page/copy") return new Response(request.body);
  if (pathname === "/page/header") return new Response("", { headers: { Said: query.get("v") } });
  const shown = [method, decodeURI(pathname), query.getAll("q"), headers.get("twice")];
  shown.push(headers.get("x-forwarded-for"), await request.text());
  const cookies = headers.get("cookie").split("; ");
  return Response.json(shown, { status: 201, headers: cookies.map((it) => ["set-cookie", it]) });
}
