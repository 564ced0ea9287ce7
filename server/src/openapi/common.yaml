openapi: 3.1.0
info:
  title: Dandelion
  summary: A serverless worker that runs pure functions, and compositions of them.
  description: |
    A token picks the caller's tenant and role, and a caller sees only its own tenant. An operation needs
    the role `deploy` unless it lists `invoke` too. A worker that was started without tokens asks for none.

    `HEAD` works wherever `GET` does, and a method that a path does not take gets 405 with `Allow`.
    Under `/v1`, an unknown query parameter is an error, and so is a repeated one that is not an array.

    A body may have a `Content-Encoding` of `gzip`, `deflate`, `br` or `zstd`. Text is UTF-8.
security: [{token: [deploy]}]
tags:
  - {name: invoke, description: Running functions and compositions.}
  - {name: runs, description: 'Durable runs, which finish whatever crashes.'}
  - {name: registry, description: 'Functions, compositions and apps.'}
  - {name: objects, description: 'Immutable bytes, named by their hash.'}
  - {name: books, description: 'Logs of tagged records. Every book exists, and starts empty.'}
  - {name: json, description: Named JSON values.}
  - {name: queues, description: 'Messages, delivered until acknowledged. Every queue exists, and starts empty.'}
  - {name: worker, description: What the worker is doing.}
  - {name: bson, description: The routes of the reference implementation. They take any method.}

components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: 'That of `--token`, or one from `--tenants`.'}

  parameters:
    Name:
      {name: name, in: path, required: true, schema: {$ref: '#/components/schemas/Name'}}
    Limit:
      name: limit
      in: query
      description: The most entries on the page.
      schema: {type: integer, minimum: 1, maximum: 1000, default: 1000}

  requestBodies:
    Bytes:
      description: Any bytes, or none.
      content: {application/octet-stream: {schema: {$ref: '#/components/schemas/Bytes'}}}

  # `x-errors` picks from these.
  responses:
    '400':
      description: '`invalid_request`, `invalid_function` or `invalid_composition`: a mistake in what was sent.'
      content: &problem {application/problem+json: {schema: {$ref: '#/components/schemas/Problem'}}}
    '401':
      description: '`unauthorized`: the token is missing or wrong.'
      headers: {WWW-Authenticate: {required: true, schema: {type: string}}}
      content: *problem
    '403':
      description: >-
        `unauthorized`: the token's role does not allow it, or the request looks like a foreign web page's.
        `host_not_allowed`: an I/O function may not reach that host.
      content: *problem
    '404': {description: '`not_found`: there is no such thing.', content: *problem}
    '408': {description: '`timeout`: the body stopped arriving.', content: *problem}
    '409': {description: '`conflict`: it does not fit with what is there.', content: *problem}
    '412': {description: '`conflict`: the value has another version.', content: *problem}
    '413': {description: '`too_large`: over a size limit, so trying again cannot help.', content: *problem}
    '415':
      description: '`invalid_request`: the body has a coding or a charset that cannot be read.'
      content: *problem
    '416':
      description: '`invalid_request`: the range lies past the end.'
      headers: {Content-Range: {required: true, schema: {type: string}}}
      content: *problem
    '422':
      description: >-
        `function_exit`, `function_fault`, `out_of_memory` or `limit_exceeded`: the run failed, or a change
        is over a quota.
      content: *problem
    '500': {description: '`internal`: the worker failed, and logged why.', content: *problem}
    '502': {description: '`io_failed`: an I/O function failed.', content: *problem}
    '503':
      description: '`overloaded`: there is no room just now.'
      headers: {Retry-After: {required: true, description: In seconds., schema: {type: integer}}}
      content: *problem
    '504':
      description: '`timeout`: a call passed its `timeout`, or a run its `deadline`.'
      content: *problem

  schemas:
    Name: {type: string, pattern: '^[A-Za-z_][A-Za-z0-9_-]*$', maxLength: 128}
    Names: {type: array, items: {type: string}}
    Count: {type: integer, minimum: 0}
    Time: {type: string, format: date-time}
    Duration: {type: string, pattern: '^[0-9]+(\.[0-9]+)?(ns|us|ms|s|m|h|d)$', examples: [500ms]}
    Size: {type: string, pattern: '^[0-9]+(\.[0-9]+)?([KMGT]i|[kMGT])?B$', examples: [64MiB]}
    Bytes: {type: string, format: binary}
    Base64: {type: string, contentEncoding: base64}
    Next: {type: [string, 'null'], description: 'Where the next page starts, unless this is the last.'}
    Problem:
      description: An error, as in RFC 9457.
      type: object
      required: [status, code, detail]
      properties:
        status: {type: integer}
        code:
          type: string
          enum: [invalid_request, invalid_function, invalid_composition, unauthorized, host_not_allowed,
                 not_found, conflict, too_large, function_exit, function_fault, out_of_memory,
                 limit_exceeded, internal, io_failed, overloaded, timeout, cancelled]
        detail: {type: string, description: 'The cause and the fix, for people.'}
        function: {type: string, description: The function that failed or was refused.}
        line: {type: integer, minimum: 1, description: Of the mistake or the failed call in its composition.}
        column: {type: integer, minimum: 1}
        exit_code: {type: integer}
        stderr: {type: string, description: The end of what the function has printed and of its standard error.}
        trace: {type: string, description: The id of the failed run's trace.}
