components:
  parameters:
    Label:
      name: name
      in: path
      required: true
      description: Write `%2F` for a slash.
      schema: &label {$ref: '#/components/schemas/Label'}
    After: {name: after, in: query, description: A page's `next`., schema: *label}
    Key:
      name: Idempotency-Key
      in: header
      description: >-
        One line of up to 255 bytes of UTF-8. For 24 hours, the same change with this key is answered as it first was and not
        made again, and any other change with it gets a 409.
      schema: {type: string, minLength: 1, maxLength: 255}
  responses:
    Added:
      description: It is on disk.
      content:
        application/json:
          schema: {type: object, required: [position], properties: {position: &position {$ref: '#/components/schemas/Position'}}}
  schemas:
    Label:
      description: One line of up to 255 bytes, with no white space at its ends.
      type: string
      pattern: '^[^\s\x00-\x1f\x7f-\x9f]([^\x00-\x1f\x7f-\x9f]*[^\s\x00-\x1f\x7f-\x9f])?$'
    Position: {type: integer, minimum: 0, maximum: 18446744073709551615, description: 'From 1; 0 stands for none.'}
    Book:
      type: object
      required: [name, first, tail]
      properties:
        name: {type: string}
        first: {<<: *position, description: The first that has not been trimmed.}
        tail: {<<: *position, description: That of the last record.}
    Record:
      description: It has `text` if its bytes are UTF-8.
      type: object
      required: [position, time, tags]
      oneOf: &either [{required: [text]}, {required: [base64]}]
      properties:
        position: *position
        time: {$ref: '#/components/schemas/Time'}
        tags: {$ref: '#/components/schemas/Names'}
        <<: &data {text: {type: string}, base64: {$ref: '#/components/schemas/Base64'}}
        cached: {type: object, oneOf: *either, properties: *data}
    Queue:
      type: object
      required: [name, length, runs]
      properties:
        name: {type: string}
        length: {$ref: '#/components/schemas/Count'}
        runs: {$ref: '#/components/schemas/Count', description: The unfinished ones that it has triggered.}
    Message:
      description: It has `text` if its bytes are UTF-8.
      type: object
      required: [receipt, delivery]
      oneOf: *either
      properties:
        receipt: {$ref: '#/components/schemas/Receipt'}
        delivery: {type: integer, minimum: 1}
        <<: *data
    Receipt: {type: string, pattern: '^[0-9]+-[0-9]+$', examples: [17-1]}

paths:
  /v1/books:
    get:
      operationId: listBooks
      tags: [books]
      summary: List the books that have been written to
      parameters: &paging [{$ref: '#/components/parameters/After'}, {$ref: '#/components/parameters/Limit'}]
      responses:
        '200':
          description: In the order of their names.
          content:
            application/json:
              schema:
                type: object
                required: [items, next]
                properties:
                  items: {type: array, items: {$ref: '#/components/schemas/Book'}}
                  next: &next {$ref: '#/components/schemas/Next'}

  /v1/books/{name}:
    parameters: &named [{$ref: '#/components/parameters/Label'}]
    get:
      operationId: getBook
      tags: [books]
      summary: Show where a book starts and ends
      parameters: [&tag {name: tag, in: query, description: Sees only the records with this tag., schema: *label}]
      responses:
        '200': {description: The book., content: {application/json: {schema: {$ref: '#/components/schemas/Book'}}}}

  /v1/books/{name}/records:
    parameters: *named
    get:
      operationId: readRecords
      tags: [books]
      summary: Read records
      parameters:
        - *tag
        - {name: after, in: query, description: Reads forward from past this., schema: *position}
        - name: before
          in: query
          description: Reads backward from before this, in place of `after`.
          schema: {oneOf: [*position, {type: string, const: end}]}
        - $ref: '#/components/parameters/Limit'
      responses:
        '200':
          description: Up to about 4 MiB of them.
          content:
            application/json:
              schema:
                type: object
                required: [records]
                properties: {records: {type: array, items: {$ref: '#/components/schemas/Record'}}}
              example: {records: [{position: 1, time: '2030-01-31T09:00:00.000Z', tags: [fruit], text: two pears}]}
    post:
      operationId: appendRecord
      tags: [books]
      summary: Append a record of up to 1 MiB
      parameters:
        - &key {$ref: '#/components/parameters/Key'}
        - {name: tag, in: query, schema: {type: array, items: *label, maxItems: 64}}
        - name: if_last
          in: query
          description: A conflict unless the last record with the first tag, or with no tags the book's last, is here.
          schema: *position
      requestBody: &bytes {$ref: '#/components/requestBodies/Bytes'}
      responses: {'201': {$ref: '#/components/responses/Added'}}
      x-errors: [409, 422]
    delete:
      operationId: trimRecords
      tags: [books]
      summary: Remove the records before a position
      parameters: [*key, {name: before, in: query, required: true, schema: *position}]
      responses:
        '200':
          description: Where the book now starts.
          content: {application/json: {schema: {type: object, required: [first], properties: {first: *position}}}}
      x-errors: [409, 422]

  /v1/books/{name}/records/{position}/cached:
    parameters:
      - $ref: '#/components/parameters/Label'
      - {name: position, in: path, required: true, schema: *position}
    put:
      operationId: cacheBesideRecord
      tags: [books]
      summary: Keep up to 1 MiB beside a record
      requestBody: *bytes
      responses: {'204': {description: Readers get it as `cached` while the worker has room.}}

  /v1/json:
    get:
      operationId: listJson
      tags: [json]
      summary: List the names of the JSON values
      parameters:
        - {name: prefix, in: query, schema: {type: string}}
        - $ref: '#/components/parameters/After'
        - $ref: '#/components/parameters/Limit'
      responses:
        '200':
          description: In order.
          content:
            application/json:
              schema:
                type: object
                required: [items, next]
                properties: {items: {$ref: '#/components/schemas/Names'}, next: *next}

  /v1/json/{name}:
    parameters: *named
    get:
      operationId: getJson
      tags: [json]
      summary: Read a JSON value
      responses:
        '200':
          description: Its text, as it was written.
          headers: {ETag: {required: true, description: Its version in quotes., schema: {type: string}}}
          content: {application/json: {schema: {}}}
      x-errors: [404]
    put:
      operationId: putJson
      tags: [json]
      summary: Write a JSON value of up to 1 MiB
      parameters: &conditions
        - *key
        - name: If-Match
          in: header
          description: The version that it must have.
          schema: {type: string, pattern: '^"?[0-9]+"?$'}
        - name: If-None-Match
          in: header
          description: Says that it must not exist, in place of `If-Match`.
          schema: {type: string, const: '*'}
      requestBody:
        required: true
        description: '`null` removes it.'
        content: {application/json: {schema: {}, example: {stock: {left: 3}}}}
      responses:
        '204': {description: It is on disk., headers: {ETag: {description: Its new version., schema: {type: string}}}}
      x-errors: [409, 412, 422]
    delete:
      operationId: deleteJson
      tags: [json]
      summary: Remove a JSON value
      parameters: *conditions
      responses: {'204': {description: 'It is gone, or was not there.'}}
      x-errors: [409, 412, 422]

  /v1/json/{name}/increment:
    parameters: *named
    post:
      operationId: incrementJson
      tags: [json]
      summary: Add to a whole number
      description: What is missing counts as 0.
      parameters:
        - *key
        - name: field
          in: query
          description: A path like `stock.left`; by default, the value itself.
          schema: {type: string}
        - {name: by, in: query, schema: {type: integer, format: int64, default: 1}}
      responses:
        '200': {description: The sum., content: {application/json: {schema: {type: integer, format: int64}}}}
      x-errors: [409, 422]

  /v1/queues:
    get:
      operationId: listQueues
      tags: [queues]
      summary: List the queues that have been written to
      parameters: *paging
      responses:
        '200':
          description: In the order of their names.
          content:
            application/json:
              schema:
                type: object
                required: [items, next]
                properties: {items: {type: array, items: {$ref: '#/components/schemas/Queue'}}, next: *next}

  /v1/queues/{name}:
    parameters: *named
    get:
      operationId: getQueue
      tags: [queues]
      summary: Show a queue
      responses:
        '200': {description: The queue., content: {application/json: {schema: {$ref: '#/components/schemas/Queue'}}}}

  /v1/queues/{name}/messages:
    parameters: *named
    get:
      operationId: peekMessages
      tags: [queues]
      summary: Show messages without delivering them
      parameters:
        - {name: after, in: query, description: A position., schema: &place {type: integer, minimum: 0, maximum: 18446744073709551615}}
        - $ref: '#/components/parameters/Limit'
      responses:
        '200':
          description: In the order of their positions. A page ends once it has 4 MiB.
          content:
            application/json:
              schema:
                type: object
                required: [items, next]
                properties:
                  next: {$ref: '#/components/schemas/Next'}
                  items:
                    type: array
                    items:
                      type: object
                      required: [position, time, deliveries, due, has_run]
                      oneOf: [{required: [text]}, {required: [base64]}]
                      properties:
                        position: *place
                        time: {$ref: '#/components/schemas/Time'}
                        deliveries: {$ref: '#/components/schemas/Count'}
                        due: {oneOf: [{$ref: '#/components/schemas/Time'}, {type: 'null'}]}
                        has_run: {type: boolean}
                        text: {type: string}
                        base64: {$ref: '#/components/schemas/Base64'}
    post:
      operationId: pushMessage
      tags: [queues]
      summary: Add a message of up to 1 MiB
      parameters: [*key]
      requestBody: *bytes
      responses: {'201': {$ref: '#/components/responses/Added'}}
      x-errors: [409, 422]

  /v1/queues/{name}/redeliver:
    parameters: *named
    post:
      operationId: redeliverMessages
      tags: [queues]
      summary: Move dead letters back to their queue, as new messages
      description: The name must end in `.dead`. A message that is leased, or that a run has, stays.
      parameters:
        - *key
        - {name: position, in: query, description: Moves only this one., schema: *place}
        - $ref: '#/components/parameters/Limit'
      responses:
        '200':
          description: Their new positions.
          content:
            application/json:
              schema: {type: object, required: [positions], properties: {positions: {type: array, items: *place}}}
      x-errors: [409, 422]

  /v1/queues/{name}/pop:
    parameters: *named
    post:
      operationId: popMessages
      tags: [queues]
      summary: Take the messages that are due
      parameters:
        - *key
        - name: count
          in: query
          description: The most to take. Fewer come once they have 16 MiB.
          schema: {type: integer, minimum: 1, maximum: 10000, default: 1}
        - name: lease
          in: query
          description: After this long, from `1ms`, one that has not been acknowledged is due again.
          schema: {$ref: '#/components/schemas/Duration', default: 30s}
        - name: deliveries
          in: query
          description: One that has been delivered this often moves to the queue `NAME.dead`.
          schema: {type: integer, minimum: 1, maximum: 4294967295, default: 5}
      responses:
        '200':
          description: Perhaps none, as it does not wait.
          content:
            application/json:
              schema:
                type: object
                required: [messages]
                properties: {messages: {type: array, items: {$ref: '#/components/schemas/Message'}}}
      x-errors: [409, 422]

  /v1/queues/{name}/messages/{receipt}:
    parameters:
      - $ref: '#/components/parameters/Label'
      - {name: receipt, in: path, required: true, schema: {$ref: '#/components/schemas/Receipt'}}
    delete:
      operationId: acknowledgeMessage
      tags: [queues]
      summary: Acknowledge a message
      description: That is a conflict if it is gone, or has been delivered again.
      parameters: [*key]
      responses: {'204': {description: It is gone.}}
      x-errors: [409, 422]
