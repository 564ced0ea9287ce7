components:
  schemas:
    Usage:
      description: All but `stored_bytes` are totals for this worker's data folder.
      type: object
      required: [tenant, runs, cpu_seconds, bytes_in, bytes_out, stored_bytes, quotas]
      properties:
        tenant: {type: [string, 'null'], description: '`null` for the default tenant.'}
        runs: &count {$ref: '#/components/schemas/Count'}
        cpu_seconds: &seconds {type: number, minimum: 0}
        bytes_in: *count
        bytes_out: *count
        stored_bytes: *count
        quotas:
          type: object
          required: [memory, concurrency, stored]
          properties: {memory: *count, concurrency: *count, stored: {type: [integer, 'null']}}
    Worker:
      description: What a worker said in its last heartbeat. The counts are from its start.
      type: object
      required: [id, name, state, backends, engines, busy, wait_seconds, runs, calls_served,
                 messages_in, messages_out, bytes_in, bytes_out]
      properties:
        id: &id {type: string, pattern: '^[0-9a-f]{16}$'}
        name: {type: string, description: 'Its host, and where it listens.'}
        state: {type: string, enum: [serving, draining]}
        backends: {$ref: '#/components/schemas/Names'}
        engines: *count
        busy: {type: number, description: 'The share of its engines'' time lately used, from 0 to 1.'}
        wait_seconds: {<<: *seconds, description: How long a call would wait for an engine.}
        runs: {<<: *count, description: Those under way.}
        calls_served: {<<: *count, description: Those that it has made for other workers.}
        messages_in: *count
        messages_out: *count
        bytes_in: *count
        bytes_out: *count
    TraceSummary:
      type: object
      required: [id, trace_id, name, run, state, wakes, started, seconds, error, has_timeline, call_count]
      properties: &summary
        id: *id
        trace_id: {type: string, pattern: '^[0-9a-f]{32}$', description: As in `traceparent`.}
        name: {type: string, description: What was invoked.}
        run: {type: [string, 'null'], description: 'Its id, if it is a durable run or has been recorded.'}
        state:
          description: For a durable run, that of the run as it is now.
          type: string
          enum: [queued, running, succeeded, failed, cancelled]
        wakes: {type: [string, 'null'], description: 'When its durable run goes on, if that is asleep.'}
        started: {$ref: '#/components/schemas/Time'}
        seconds: *seconds
        error: {oneOf: [{$ref: '#/components/schemas/Problem'}, {type: 'null'}]}
        has_timeline: {type: boolean, description: Whether its calls were recorded.}
        call_count: *count
    Trace:
      type: object
      required: [id, trace_id, name, run, state, wakes, started, seconds, error, has_timeline, call_count, calls]
      properties:
        <<: *summary
        calls: {type: array, maxItems: 1116, items: {$ref: '#/components/schemas/Call'}}
    Call:
      description: It waits from `ready` and works from `start` to `end`, in seconds from the run's start.
      type: object
      required: [function, composition, line, kind, backend, worker, ready, start, end, bytes_in,
                 bytes_out, stderr, error, asked, parent, waits, is_unfinished]
      properties:
        function: {type: string}
        composition: &optionalText {type: [string, 'null']}
        line: {type: [integer, 'null']}
        kind: {type: string, enum: [compute, io, cached]}
        backend: *optionalText
        worker: {<<: *optionalText, description: 'The id of the worker that made it, if not this one.'}
        ready: *seconds
        start: *seconds
        end: *seconds
        bytes_in: *count
        bytes_out: *count
        stderr: *optionalText
        error: *optionalText
        asked:
          $ref: '#/components/schemas/Names'
          description: What it asked for that a pure function has in a fixed form or not at all.
        parent: {type: [integer, 'null'], description: The index of the call whose code has asked for it.}
        waits:
          description: When each of its own waits began and ended.
          type: array
          items: {type: array, minItems: 2, maxItems: 2, items: *seconds}
        is_unfinished: {type: boolean, description: Whether the trace ended before it did.}
    Line:
      type: object
      required: [time, function, name, trace, text]
      properties:
        time: {$ref: '#/components/schemas/Time', description: When its call ended or waited.}
        function: {type: string, description: What printed it.}
        name: {type: string, description: What was invoked.}
        trace: {<<: *optionalText, description: 'The id of its trace, or `null` for a note of the worker''s.'}
        text: {type: string}
        dropped: {<<: *count, description: 'In a note, how many lines were dropped here.'}
        worker: {<<: *id, description: 'In a cluster, the worker that had the run.'}
    Cursor: {type: string, pattern: '^[0-9a-f]{1,16}(\.[0-9a-f]{1,16}\.[0-9a-f]{1,16})*$'}

paths:
  /v1/usage:
    get:
      operationId: getUsage
      tags: [worker]
      summary: Show what the tenant has used, and its quotas
      responses:
        '200': {description: The usage., content: {application/json: {schema: {$ref: '#/components/schemas/Usage'}}}}

  /v1/cluster:
    get:
      operationId: getCluster
      tags: [worker]
      summary: List the workers of the cluster
      description: Only for the default tenant, on a worker that was started with `--nats`.
      responses:
        '200':
          description: In the order of their ids.
          content:
            application/json:
              schema:
                type: object
                required: [workers]
                properties: {workers: {type: array, items: {$ref: '#/components/schemas/Worker'}}}
      x-errors: [404]

  /v1/logs:
    get:
      operationId: readLogs
      tags: [worker]
      summary: Read what functions have printed, on all workers
      description: The last lines, or with `after` the first that follow. It takes `after` or `before`, not both.
      parameters:
        - {name: name, in: query, description: 'Only those of this app, composition or function.', schema: {type: string}}
        - name: trace
          in: query
          description: Only those of this trace or durable run.
          schema: &traceKey {type: string, pattern: '^([0-9a-fA-F]{16}){1,2}$'}
        - {name: text, in: query, description: Only those that contain this., schema: {type: string}}
        - name: since
          in: query
          description: Only those from this long ago, or from this time in UTC.
          schema: {anyOf: [{$ref: '#/components/schemas/Duration'}, {$ref: '#/components/schemas/Time'}]}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 10000, default: 1000}}
        - {name: after, in: query, description: 'A page''s `next`, or `0` for the start.', schema: {$ref: '#/components/schemas/Cursor'}}
        - {name: before, in: query, description: A page's `older`., schema: {$ref: '#/components/schemas/Cursor'}}
      responses:
        '200':
          description: The oldest first.
          content:
            application/json:
              schema:
                type: object
                required: [lines, next, has_more, older, silent]
                properties:
                  lines: {type: array, items: {$ref: '#/components/schemas/Line'}}
                  next: {$ref: '#/components/schemas/Cursor'}
                  has_more: {type: boolean, description: Whether there are lines after `next` already.}
                  older: {oneOf: [{$ref: '#/components/schemas/Cursor'}, {type: 'null'}]}
                  silent: {type: array, items: *id, description: The workers that did not answer.}

  /v1/traces:
    get:
      operationId: listTraces
      tags: [worker]
      summary: List recent runs
      description: Up to ten runs a second of each name get a timeline. Other failures are listed without one.
      parameters:
        - {name: name, in: query, description: Only the runs of this., schema: {type: string}}
        - {name: failed, in: query, description: Only those that failed., schema: {type: boolean}}
        - {name: slower, in: query, description: Only those that took this long., schema: {$ref: '#/components/schemas/Duration'}}
        - {name: before, in: query, description: A page's `next`., schema: {$ref: '#/components/schemas/Time'}}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 500, default: 100}}
      responses:
        '200':
          description: The latest first.
          content:
            application/json:
              schema:
                type: object
                required: [traces, next]
                properties:
                  traces: {type: array, items: {$ref: '#/components/schemas/TraceSummary'}}
                  next: {$ref: '#/components/schemas/Next'}

  /v1/traces/{id}:
    parameters: [{name: id, in: path, required: true, schema: *traceKey}]
    get:
      operationId: getTrace
      tags: [worker]
      summary: Show a trace, by either of its ids or by that of its durable run
      responses:
        '200': {description: The trace., content: {application/json: {schema: {$ref: '#/components/schemas/Trace'}}}}
      x-errors: [404]

  /metrics:
    get:
      operationId: getMetrics
      tags: [worker]
      summary: Read the metrics, for Prometheus
      parameters:
        - {name: fine, in: query, description: 'With `true`, the histogram has eight buckets for each doubling.', schema: {type: string}}
      responses:
        '200':
          description: The tenant's series. The default tenant gets those of all.
          content: {application/openmetrics-text: {schema: {type: string}}}

  /healthz:
    get:
      operationId: getHealth
      tags: [worker]
      summary: See that the worker is alive, however busy
      security: []
      responses:
        '200': {description: It is., content: {text/plain: {schema: {type: string}, example: "ok\n"}}}
      x-errors: [403]

  /openapi.json:
    get:
      operationId: getDescription
      tags: [worker]
      summary: Read this description
      security: []
      responses:
        '200': {description: In OpenAPI 3.1., content: {application/json: {schema: {type: object}}}}
      x-errors: [403]

  /:
    get:
      operationId: getConsole
      tags: [worker]
      summary: Open the console
      security: []
      responses:
        '200': {description: 'A page, which asks for the token.', content: {text/html: {schema: {type: string}}}}
      x-errors: [403]
