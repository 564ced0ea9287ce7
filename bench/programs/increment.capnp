# Adds one to a number on workerd: in one isolate, or at /fresh in a new one for each request. Neither can reach a network.
using Workerd = import "/workerd/workerd.capnp";

const config :Workerd.Config = (
  services = [(name = "main", worker = .main), (name = "internet", network = (allow = []))],
  sockets = [(name = "http", http = (), service = "main")],
);

const main :Workerd.Worker = (
  compatibilityDate = "2025-09-01",
  bindings = [(name = "LOADER", workerLoader = ())],
  modules = [(name = "main.js", esModule =
    `const increment = async (request) => new Response(String(Number(await request.text()) + 1));
    `const modules = { "main.js": "export default { fetch: " + increment + " };" };
    `const code = { compatibilityDate: "2025-09-01", mainModule: "main.js", modules, globalOutbound: null };
    `export default {
    `  fetch: (request, env) => request.url.endsWith("/fresh")
    `    ? env.LOADER.get(null, () => code).getEntrypoint().fetch(request)
    `    : increment(request),
    `};
  )],
);
