# `settings.rs` adds the settings to `Function`, `AppFunction`, `putFunction` and `putComposition`.
components:
  schemas:
    Function:
      type: object
      required: [name, app, backend, pinned, note, size, blake3, implementations]
      properties:
        name: &name {$ref: '#/components/schemas/Name'}
        app: &app {type: [string, 'null'], description: The app that it came with.}
        backend: {type: [string, 'null'], description: 'Where it runs, if it can on this worker.'}
        pinned: {type: boolean, description: Whether it was registered for that backend alone.}
        note: {type: [string, 'null'], description: 'Why it is not on a faster backend, or on any.'}
        size: {$ref: '#/components/schemas/Count', description: Of the binary in use.}
        blake3: &hash {type: string, pattern: '^[0-9a-f]{64}$'}
        implementations:
          description: Its binaries, at most one for each machine.
          type: array
          items:
            type: object
            required: [machine, size, blake3]
            properties:
              machine: {type: string}
              size: &size {$ref: '#/components/schemas/Count'}
              blake3: *hash
              layers:
                description: "What else it is stored with: its layers, its files, and a script's interpreter."
                type: array
                items: {type: object, required: [size, blake3], properties: {size: *size, blake3: *hash}}
    Hashes:
      type: object
      required: [hashes]
      additionalProperties: false
      properties: {hashes: {type: array, items: *hash}}
    Bundle:
      description: A binary with its layers, by hash.
      type: object
      required: [binary]
      additionalProperties: false
      properties:
        binary: *hash
        layers: &layers {description: 'Archives of files under `/`, lowest first.', type: array, items: *hash}
    FunctionCode:
      description: All the code of a function, by hash. `putCode` sends it ahead.
      type: object
      required: [binary]
      additionalProperties: false
      properties:
        binary: {<<: *hash, description: Its binary or script.}
        layers: *layers
        files: {<<: *hash, description: The archive of its files in `/app`.}
        interpreter: {$ref: '#/components/schemas/Bundle', description: A script's interpreter.}
        implementations:
          {description: Its binaries for other machines., type: array, items: {$ref: '#/components/schemas/Bundle'}}
    Composition:
      type: object
      required: [name, app, inputs, outputs, calls, text, memoize, settings]
      properties:
        name: *name
        app: *app
        inputs: {$ref: '#/components/schemas/Ports'}
        outputs: {$ref: '#/components/schemas/Ports'}
        calls: &names {$ref: '#/components/schemas/Names'}
        text: {type: string}
        memoize: {type: boolean}
        settings:
          description: The others that are not at their defaults, as in a query.
          type: object
          additionalProperties: {type: string}
    App:
      type: object
      required: [name, functions, compositions]
      properties:
        name: *name
        functions: *names
        compositions: *names
        routes: &routes {type: array, items: {$ref: '#/components/schemas/Route'}}
    Route:
      description: Web requests that the listener of `--web-listen` answers. It has either `to` or `files`.
      type: object
      required: [path]
      additionalProperties: false
      properties:
        path: {type: string, description: 'Like `/links/{id}`. A final `{*name}` matches the remainder.'}
        methods: {type: array, items: {type: string}, description: All by default. `GET` includes `HEAD`.}
        host: {type: [string, 'null'], description: 'A name, or `*.domain`. By default, any of its tenant.'}
        to: {type: [string, 'null'], description: The function or composition of the app that it runs.}
        files: {type: [string, 'null'], description: 'The hash of an archive of static files in `app/`, sent ahead as code is.'}
        fallback: {type: [string, 'null'], description: The file for a path that has none.}
        public: {type: boolean, default: false, description: Otherwise it needs a token of the tenant.}
        async: {type: boolean, default: false, description: It starts a durable run and answers 202.}
        cors: {type: array, items: {type: string}, description: 'The origins whose pages may call it, or `*`.'}
        cors_credentials: {type: boolean, default: false, description: Those pages may send cookies.}
        rate_limit: {type: [string, 'null'], description: 'Like `100/s`, for all clients together.'}
        client_rate_limit: {type: [string, 'null'], description: The same for each address.}
        compress: {type: boolean, default: true}
        cache_control: {type: [string, 'null'], description: For successful responses that have no such header.}
    AppFunction:
      description: The settings are those of `putFunction`. One that is `null` has its default.
      type: object
      required: [name]
      additionalProperties: false
      properties:
        name: *name
        base64: {$ref: '#/components/schemas/Base64', description: Its binary or script.}
        bundle: {$ref: '#/components/schemas/FunctionCode', description: In place of `base64`.}
        files:
          description: A program's read-only files, by their paths in its working folder.
          type: object
          additionalProperties: {$ref: '#/components/schemas/Base64'}
        implementations:
          {description: Its binaries for other machines., type: array, items: {$ref: '#/components/schemas/Base64'}}
    AppComposition:
      description: The settings are those of `putComposition`, as text, numbers or booleans.
      type: object
      required: [name, text]
      properties: {name: *name, text: {type: string}}
      additionalProperties: {type: [string, number, boolean, 'null']}
    Graph:
      type: object
      required: [nodes, edges]
      properties:
        nodes:
          type: array
          items:
            type: object
            required: [kind, label, within, line]
            properties:
              kind: {type: string, enum: [input, output, constant, call, choice]}
              label: {type: string}
              within: {<<: *names, description: 'The loops and branches around it, outermost first.'}
              line: {type: [integer, 'null'], minimum: 1}
              calls: {<<: *names, description: What the code of this function may call.}
        edges:
          type: array
          items:
            type: object
            required: [from, to, label, after]
            properties:
              from: {$ref: '#/components/schemas/Count', description: 'An index in `nodes`, below `to`.'}
              to: {$ref: '#/components/schemas/Count'}
              label: {type: string}
              after: {type: boolean, description: Whether it only orders.}

paths:
  /v1/functions:
    get:
      operationId: listFunctions
      tags: [registry]
      summary: List the functions
      responses:
        '200':
          description: All of them, by name.
          content:
            application/json:
              schema:
                type: object
                required: [functions]
                properties: {functions: {type: array, items: {$ref: '#/components/schemas/Function'}}}

  /v1/functions/{name}:
    parameters: &named [{$ref: '#/components/parameters/Name'}]
    get:
      operationId: getFunction
      tags: [registry]
      summary: Show a function
      responses:
        '200':
          description: The function.
          content: &function {application/json: {schema: {$ref: '#/components/schemas/Function'}}}
      x-errors: [404]
    put:
      operationId: putFunction
      tags: [registry]
      summary: Register or replace a function
      description: The code is checked now. Changing the sets of a function that is called is a conflict.
      parameters:
        - name: add
          in: query
          description: Adds the body to a function that exists, as its binary for another machine.
          schema: {type: boolean}
        - name: bundle
          in: query
          description: The body is JSON that names the code by hash, a `FunctionCode`, or with `add` a `Bundle`.
          schema: {type: boolean}
      requestBody:
        required: true
        description: A static ELF file, a WASI preview 1 command, or a script; or as `bundle` says.
        content: {application/octet-stream: {schema: {$ref: '#/components/schemas/Bytes'}}}
      responses:
        '200': {description: It was replaced., content: *function}
        '201': {description: It is new., content: *function}
      x-errors: [404, 409, 422]
    delete:
      operationId: deleteFunction
      summary: Remove a function
      <<: &removal
        tags: [registry]
        description: That is a conflict while something else calls it.
        responses: {'204': {description: It is gone.}}
        x-errors: [404, 409]

  /v1/code/missing:
    post:
      operationId: findMissingCode
      tags: [registry]
      summary: Ask which binaries and layers the worker lacks
      requestBody:
        required: true
        content: &hashes {application/json: {schema: {$ref: '#/components/schemas/Hashes'}}}
      responses:
        '200': {description: Those that must be sent before a deployment can name them., content: *hashes}

  /v1/code/{hash}:
    parameters: [{name: hash, in: path, required: true, description: The BLAKE3 hash of the body., schema: *hash}]
    put:
      operationId: putCode
      tags: [registry]
      summary: Send a binary or a layer ahead of its deployment
      description: It may take 4 GiB, whatever `--max-body` is. It is removed unless a deployment names it within an hour.
      requestBody:
        required: true
        content: {application/octet-stream: {schema: {$ref: '#/components/schemas/Bytes'}}}
      responses:
        '204': {description: It is stored.}
      x-errors: [404, 422]

  /v1/compositions:
    get:
      operationId: listCompositions
      tags: [registry]
      summary: List the compositions
      responses:
        '200':
          description: All of them, by name.
          content:
            application/json:
              schema:
                type: object
                required: [compositions]
                properties: {compositions: {type: array, items: {$ref: '#/components/schemas/Composition'}}}

  /v1/compositions/{name}:
    parameters: *named
    get:
      operationId: getComposition
      tags: [registry]
      summary: Show a composition
      responses:
        '200':
          description: The composition.
          content: &composition {application/json: {schema: {$ref: '#/components/schemas/Composition'}}}
      x-errors: [404]
    put:
      operationId: putComposition
      tags: [registry]
      summary: Register or replace a composition
      description: What it calls must exist, itself aside.
      requestBody:
        required: true
        content:
          text/plain:
            schema: {type: string}
            example: &flow "input item name\noutput item value\nvalue = system_JSONGet(name)\n"
      responses:
        '200': {description: It was replaced., content: *composition}
        '201': {description: It is new., content: *composition}
      x-errors: [409, 422]
    delete: {operationId: deleteComposition, summary: Remove a composition, <<: *removal}

  /v1/graphs/{name}:
    parameters: *named
    get:
      operationId: getGraph
      tags: [registry]
      summary: Show a composition as a graph
      responses:
        '200':
          description: It has no cycles.
          content: {application/json: {schema: {$ref: '#/components/schemas/Graph'}}}
      x-errors: [404]

  /v1/apps:
    get:
      operationId: listApps
      tags: [registry]
      summary: List the apps
      responses:
        '200':
          description: All of them, by name.
          content:
            application/json:
              schema:
                type: object
                required: [apps]
                properties: {apps: {type: array, items: {$ref: '#/components/schemas/App'}}}

  /v1/apps/{name}:
    parameters: *named
    get:
      operationId: getApp
      tags: [registry]
      summary: Show an app
      responses:
        '200':
          description: The app.
          content: &appReply {application/json: {schema: {$ref: '#/components/schemas/App'}}}
      x-errors: [404]
    put:
      operationId: putApp
      tags: [registry]
      summary: Deploy an app
      description: It replaces its previous version in one step, or changes nothing. It may not be empty.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                functions: {type: array, items: {$ref: '#/components/schemas/AppFunction'}}
                compositions: {type: array, items: {$ref: '#/components/schemas/AppComposition'}}
                routes: *routes
            example:
              compositions: [{name: lookUp, text: *flow, retries: 10}]
              routes: [{path: '/values/{name}', methods: [GET], to: lookUp}]
      responses:
        '200': {description: It was replaced., content: *appReply}
        '201': {description: It is new., content: *appReply}
      x-errors: [404, 409, 422]
    delete: {operationId: deleteApp, summary: Remove an app with all its parts, <<: *removal}

  /v1/apps/{name}/versions:
    parameters: *named
    get:
      operationId: listVersions
      tags: [registry]
      summary: List the deployments of an app that are kept
      responses: &versions
        '200':
          description: The present one first.
          content:
            application/json:
              schema:
                type: object
                required: [versions]
                properties:
                  versions:
                    type: array
                    items:
                      type: object
                      required: [version, deployed, restores, changed, has_changed_routes]
                      properties:
                        version: {type: integer, minimum: 1}
                        deployed: {oneOf: [{$ref: '#/components/schemas/Time'}, {type: 'null'}]}
                        restores: {type: [integer, 'null'], description: The version that it is a rollback to.}
                        changed: {$ref: '#/components/schemas/Names', description: 'The parts that it added, changed or removed.'}
                        has_changed_routes: {type: boolean}
      x-errors: [404]

  /v1/apps/{name}/rollback:
    parameters: *named
    post:
      operationId: rollBack
      tags: [registry]
      summary: Deploy an earlier version again, in one step
      parameters:
        - name: version
          in: query
          description: By default, the one before the present.
          schema: {type: integer, minimum: 0, maximum: 4294967295}
      responses: *versions
      x-errors: [404, 409, 422]
