paths:
  /v1/backup:
    get:
      operationId: backUp
      tags: [worker]
      summary: Copy all that is stored
      description: The default tenant's token gets every tenant, and any other only its own.
      responses:
        '200':
          description: A file for `dandelion restore`. If the backup fails midway, the reply is broken off.
          content: {application/octet-stream: {schema: {$ref: '#/components/schemas/Bytes'}}}

  /v1/verify:
    post:
      operationId: verify
      tags: [worker]
      summary: Check all that is stored
      description: The default tenant's token checks every tenant, and any other only its own.
      responses:
        '200':
          description: What was checked, and any damage.
          content:
            application/json:
              schema:
                type: object
                required: [tenants]
                properties:
                  tenants:
                    type: array
                    items:
                      type: object
                      required: [tenant, names, files, objects, entries, damaged, details]
                      properties:
                        tenant: {type: [string, 'null'], description: '`null` for the default tenant.'}
                        names: &count {$ref: '#/components/schemas/Count'}
                        files: *count
                        objects: *count
                        entries: *count
                        damaged: *count
                        details:
                          type: array
                          maxItems: 1000
                          items: {type: string}
                          description: What is wrong, and what to do.
