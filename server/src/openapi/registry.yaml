components:
  schemas:
    Function:
      type: object
      required: [name, app, inputs, outputs, memory, timeout, ok_exit, content_type, args, env, join,
                 snapshot, runtime, memoize, deterministic, backend, pinned, note, size, blake3, implementations]
      properties:
        name: &name {$ref: '#/components/schemas/Name'}
        app: &app {type: [string, 'null'], description: The app that it came with.}
        inputs: &names {$ref: '#/components/schemas/Names'}
        outputs: *names
        memory: {$ref: '#/components/schemas/Size'}
        timeout: {$ref: '#/components/schemas/Duration'}
        ok_exit: {type: array, items: &exitCode {type: integer, minimum: 0, maximum: 255}}
        content_type: &optionalText {type: [string, 'null']}
        args: *names
        env: &texts {type: object, additionalProperties: {type: string}}
        join: &join {type: [string, 'null'], enum: [lines, bytes, null]}
        snapshot: {type: boolean}
        runtime: &runtime {type: [string, 'null'], enum: [python, null]}
        memoize: {type: boolean}
        deterministic: {type: boolean}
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
            properties: {machine: {type: string}, size: {$ref: '#/components/schemas/Count'}, blake3: *hash}
    Composition:
      type: object
      required: [name, app, inputs, outputs, calls, text, memoize, settings]
      properties:
        name: *name
        app: *app
        inputs: {$ref: '#/components/schemas/Ports'}
        outputs: {$ref: '#/components/schemas/Ports'}
        calls: *names
        text: {type: string}
        memoize: {type: boolean}
        settings: {<<: *texts, description: 'The others that are not at their defaults, as in a query.'}
    App:
      type: object
      required: [name, functions, compositions]
      properties: {name: *name, functions: *names, compositions: *names}
    AppFunction:
      description: The settings are those of `putFunction`. One that is `null` has its default.
      type: object
      required: [name, base64]
      additionalProperties: false
      properties:
        name: *name
        base64: {$ref: '#/components/schemas/Base64', description: Its binary or script.}
        inputs: {type: [array, 'null'], items: {type: string}}
        outputs: {type: [array, 'null'], items: {type: string}}
        memory: {oneOf: [{$ref: '#/components/schemas/Size'}, {type: 'null'}]}
        timeout: {oneOf: [{$ref: '#/components/schemas/Duration'}, {type: 'null'}]}
        backend: *optionalText
        ok_exit: {type: [array, 'null'], items: *exitCode}
        content_type: *optionalText
        args: *names
        env: *texts
        join: *join
        snapshot: {type: [boolean, 'null']}
        runtime: *runtime
        memoize: {type: boolean}
        deterministic: {type: boolean}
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
        - name: inputs
          in: query
          description: The names of its input sets, with commas between; by default `stdin`.
          schema: {type: string, examples: ['files,pattern']}
        - {name: outputs, in: query, description: Likewise., schema: {type: string, default: stdout}}
        - name: memory
          in: query
          description: The most that one call may use.
          schema: {$ref: '#/components/schemas/Size', default: 256MiB}
        - name: timeout
          in: query
          description: The longest that one call may run.
          schema: {$ref: '#/components/schemas/Duration', default: 10s}
        - name: backend
          in: query
          description: The only backend that may run it.
          schema: {type: string, enum: [auto, cheri, mpk, mmu, wasm], default: auto}
        - name: ok_exit
          in: query
          description: The exit codes that mean success, with commas between.
          schema: {type: string, default: '0'}
        - {name: content_type, in: query, description: The media type of a raw reply., schema: {type: string}}
        - {name: arg, in: query, description: 'A program''s arguments, from `argv[0]`.', schema: *names}
        - name: env
          in: query
          description: A program's environment, each as `NAME=value`.
          schema: {type: array, items: {type: string, pattern: '='}}
        - name: join
          in: query
          description: How a program reads several items on `stdin`, which are otherwise an error.
          schema: {type: string, enum: [lines, bytes]}
        - name: snapshot
          in: query
          description: With `false`, every call of a program starts from its beginning.
          schema: {type: boolean, default: true}
        - {name: runtime, in: query, description: For a script., schema: {type: string, enum: [python]}}
        - {name: memoize, in: query, description: Caches its results., schema: {type: boolean}}
        - {name: deterministic, in: query, description: Makes its clock and random bytes the same every time., schema: {type: boolean}}
        - name: add
          in: query
          description: Adds the body to a function that exists, as its binary for another machine.
          schema: {type: boolean}
      requestBody:
        required: true
        description: A static ELF file, a WASI preview 1 command, or a script.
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
      parameters:
        - {name: memoize, in: query, description: Caches its results; it must do no I/O., schema: {type: boolean}}
        - name: retries
          in: query
          description: How often a durable run tries a failed step again.
          schema: {type: integer, minimum: 0, maximum: 100, default: 3}
        - name: backoff
          in: query
          description: The first wait between tries, from `1ms` to `1h`.
          schema: {$ref: '#/components/schemas/Duration', default: 500ms}
        - name: schedule
          in: query
          description: A cron expression in UTC, such as `0 6 * * MON-FRI`, at whose times a durable run starts.
          schema: {type: string}
        - name: queue
          in: query
          description: A queue, each of whose messages starts a durable run.
          schema: {$ref: '#/components/schemas/Label'}
        - name: deliveries
          in: query
          description: How many runs of one message may fail.
          schema: {type: integer, minimum: 1, maximum: 1000, default: 5}
        - name: concurrency
          in: query
          description: How many runs of the queue's messages may be unfinished.
          schema: {type: integer, minimum: 1, maximum: 100000, default: 16}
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
            example: {compositions: [{name: lookUp, text: *flow, retries: 10}]}
      responses:
        '200': {description: It was replaced., content: *appReply}
        '201': {description: It is new., content: *appReply}
      x-errors: [409, 422]
    delete: {operationId: deleteApp, summary: Remove an app with all its parts, <<: *removal}
