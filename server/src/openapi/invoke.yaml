paths:
  /v1/invoke/{name}:
    parameters: [{$ref: '#/components/parameters/Name'}]
    post:
      operationId: invoke
      tags: [invoke]
      summary: Run a function or a composition
      description: Closing the connection stops the run, unless it is durable.
      security: &anyRole [{token: [deploy]}, {token: [invoke]}]
      parameters:
        - name: output
          in: query
          description: The output to send raw. It must be one item, unless `join` is given.
          schema: {type: string}
        - name: join
          in: query
          description: Puts a raw reply's items end to end; `lines` ends each with a newline.
          schema: {type: string, enum: [bytes, lines]}
        - name: deadline
          in: query
          description: Above zero. A run that looks set to miss it gets a 503 at once, and a late one a 504.
          schema: {$ref: '#/components/schemas/Duration'}
        - {name: timing, in: query, description: Adds `Server-Timing`., schema: {type: boolean}}
        - {name: cold, in: query, description: Loads the code afresh for every call., schema: {type: boolean}}
        - name: Prefer
          in: header
          description: With `respond-async` the run is durable, and takes no query.
          schema: {type: string, examples: [respond-async]}
        - name: Idempotency-Key
          in: header
          description: >-
            Up to 255 bytes. Makes the run durable, and answers for the run that was started with this key
            if there is one; 409 if that had another name or other inputs. It does not go with `timing` or `cold`.
          schema: {type: string}
      requestBody:
        content:
          multipart/form-data:
            schema:
              description: >-
                Each part adds an item to the input that its field names, and its file name names the item.
                A part of the type `application/vnd.dandelion.object` holds the id of an object.
              type: object
              additionalProperties: {$ref: '#/components/schemas/Bytes'}
          application/vnd.dandelion.sets+json:
            schema: {$ref: '#/components/schemas/Inputs'}
            example: {stdin: [{name: a.log, key: 7, base64: RVJST1IK}, fine]}
          application/octet-stream:
            schema:
              $ref: '#/components/schemas/Bytes'
              description: A body of this or any other type is the one item of the only input.
            example: hello
      responses:
        '200':
          description: >-
            The outputs. One is sent raw if `output` picks it, or if it is the only one and is `stdout`,
            an `item` or joined. Otherwise they are JSON, as they always are if `Accept` is exactly that type.
          headers:
            Dandelion-Backend:
              {description: 'The backends that ran calls, with commas between.', schema: {type: string}}
            Dandelion-Cache:
              {description: Only if results may be cached., schema: {type: string, enum: [hit, miss]}}
            Server-Timing: {description: The first 64 steps., schema: {type: string}}
          content:
            application/vnd.dandelion.sets+json:
              schema: {$ref: '#/components/schemas/Outputs'}
              example: {hits: [{name: a.log, key: 7, text: "ERROR\n"}]}
            application/octet-stream: {schema: {$ref: '#/components/schemas/Bytes'}}
            '*/*': {schema: {description: 'Raw, with the `content_type` that the function declares.'}}
        '202':
          description: The durable run is on disk.
          headers:
            Location: {required: true, schema: {type: string, pattern: '^/v1/runs/[0-9a-f]{32}$'}}
            Preference-Applied: {required: true, schema: {type: string, const: respond-async}}
          content: &run {application/json: {schema: {$ref: '#/components/schemas/Run'}}}
      x-errors: [404, 409, 422, 502, 504]

  /v1/ports/{name}:
    parameters: [{$ref: '#/components/parameters/Name'}]
    get:
      operationId: getPorts
      tags: [invoke]
      summary: Show the inputs and outputs of a function or a composition
      security: *anyRole
      responses:
        '200':
          description: Both in their order.
          content:
            application/json:
              schema:
                type: object
                required: [inputs, outputs]
                properties:
                  inputs: {$ref: '#/components/schemas/Ports'}
                  outputs: {$ref: '#/components/schemas/Ports'}
      x-errors: [404]

  /v1/runs:
    get:
      operationId: listRuns
      tags: [runs]
      summary: List durable runs
      parameters:
        - {name: before, in: query, description: A page's `next`., schema: {$ref: '#/components/schemas/RunId'}}
        - {name: name, in: query, description: Only the runs of this., schema: {type: string}}
        - {name: unfinished, in: query, description: Leaves out those that have ended., schema: {type: boolean}}
        - $ref: '#/components/parameters/Limit'
      responses:
        '200':
          description: The latest first, without their outputs.
          content:
            application/json:
              schema:
                type: object
                required: [runs, next]
                properties:
                  runs: {type: array, items: {$ref: '#/components/schemas/Run'}}
                  next: {$ref: '#/components/schemas/Next'}

  /v1/runs/{id}:
    parameters: &id [{name: id, in: path, required: true, schema: {$ref: '#/components/schemas/RunId'}}]
    get:
      operationId: getRun
      tags: [runs]
      summary: Show a durable run
      security: *anyRole
      parameters:
        - name: wait
          in: query
          description: How long to wait for its end; at most `60s`.
          schema: {$ref: '#/components/schemas/Duration'}
      responses:
        '200': {description: 'The run, with its `outputs` if it has succeeded.', content: *run}
      x-errors: [404]
    delete:
      operationId: cancelRun
      tags: [runs]
      summary: Cancel a durable run
      description: No further step starts, and nothing is undone.
      security: *anyRole
      responses:
        '200': {description: 'The run, cancelled unless it had ended.', content: *run}
      x-errors: [404]

  /v1/runs/{id}/signals/{name}:
    parameters:
      - {name: id, in: path, required: true, schema: {$ref: '#/components/schemas/RunId'}}
      - $ref: '#/components/parameters/Label'
    post:
      operationId: signalRun
      tags: [runs]
      summary: Send a durable run a signal of up to 1 MiB
      description: It is kept until the run takes it with `system_Await`. A run that has ended is a conflict.
      security: *anyRole
      parameters: [{$ref: '#/components/parameters/Key'}]
      requestBody: {$ref: '#/components/requestBodies/Bytes'}
      responses: {'204': {description: It is on disk.}}
      x-errors: [404, 409, 422]

  /v1/runs/{id}/recording:
    parameters: *id
    get:
      operationId: getRecording
      tags: [runs]
      summary: Export a durable run's code, inputs and log
      responses:
        '200':
          description: A file for `dandelion replay`.
          content: {application/octet-stream: {schema: {$ref: '#/components/schemas/Bytes'}}}
      x-errors: [404]

components:
  schemas:
    Ports:
      type: array
      items:
        type: object
        required: [name, shape]
        properties: {name: {type: string}, shape: {type: string, enum: [item, set]}}
    Inputs:
      description: Sets by their names, each one item or an array of them. One that is left out is empty.
      type: object
      additionalProperties:
        oneOf:
          - $ref: '#/components/schemas/InputItem'
          - {type: array, items: {$ref: '#/components/schemas/InputItem'}}
    InputItem:
      oneOf:
        - {type: string, description: Short for an item with this `text`.}
        - type: object
          additionalProperties: false
          oneOf: [{required: [text]}, {required: [base64]}, {required: [object]}]
          properties:
            name: {type: [string, 'null'], default: ''}
            key: {type: [integer, 'null'], minimum: 0, maximum: 4294967295, default: 0}
            text: {type: string}
            base64: {$ref: '#/components/schemas/Base64'}
            object: {$ref: '#/components/schemas/ObjectId'}
    Outputs:
      description: Every declared output, in order. An item has `text` if its bytes are UTF-8.
      type: object
      additionalProperties:
        type: array
        items:
          type: object
          required: [name, key]
          oneOf: [{required: [text]}, {required: [base64]}]
          properties:
            name: {type: string}
            key: {type: integer, minimum: 0, maximum: 4294967295}
            text: {type: string}
            base64: {$ref: '#/components/schemas/Base64'}
    RunId: {type: string, pattern: '^[0-9a-fA-F]{32}$'}
    Run:
      type: object
      required: [id, name, state, created, steps]
      properties:
        id: {$ref: '#/components/schemas/RunId'}
        name: {type: string, description: What was invoked.}
        state: {type: string, enum: [queued, running, succeeded, failed, cancelled]}
        trigger: {type: string, enum: [schedule, queue, record], description: 'What started it if no request did, or `record` for a plain run''s recording.'}
        created: {$ref: '#/components/schemas/Time'}
        ended: {$ref: '#/components/schemas/Time'}
        steps: {$ref: '#/components/schemas/Count', description: How many it has logged.}
        awaiting: {type: array, items: {type: string}, description: The names of up to 100 signals that it waits for.}
        wakes: {$ref: '#/components/schemas/Time', description: 'When it goes on, if it is asleep or waits for a retry.'}
        retries: {$ref: '#/components/schemas/Count', description: How often it has been retried as a whole so far.}
        outputs: {$ref: '#/components/schemas/Outputs'}
        error: {$ref: '#/components/schemas/Problem'}
