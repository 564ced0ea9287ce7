paths:
  /register/function:
    post:
      operationId: registerBsonFunction
      summary: Register a function
      description: >-
        The document has `name`, `context_size`, `binary` or `local_path`, `input_sets`, `output_sets`,
        and perhaps `min_set_bytes`.
      <<: &registration
        tags: [bson]
        requestBody: &document
          required: true
          content: &bson {application/bson: {schema: {$ref: '#/components/schemas/Bytes'}}}
        responses: {'200': {description: It is registered., content: {text/plain: {schema: {type: string}}}}}
        x-errors: [404, 409, 422]

  /register/composition:
    post:
      operationId: registerBsonComposition
      summary: Register the compositions of a text
      description: The document has the text, in the reference implementation's language, as `composition`.
      <<: *registration

  /hot/{label}:
    parameters: &label [{name: label, in: path, required: true, description: Ignored., schema: {type: string}}]
    post:
      operationId: invokeBsonHot
      summary: Run a function or a composition
      <<: &invocation
        tags: [bson]
        description: >-
          The document has `sets`, and either a `name` or, with the role `deploy`, the text of a
          `composition`. A set has an `identifier` and `items`, and an item an `identifier`, a `key` and `data`.
          `Idempotency-Key` works as under `/v1/invoke` for a hot call by `name`, and is refused on any other.
        security: [{token: [deploy]}, {token: [invoke]}]
        requestBody: *document
        responses: {'200': {description: A document with the outputs as `sets`., content: *bson}}
        x-errors: [404, 409, 422, 502, 504]

  /cold/{label}:
    parameters: *label
    post:
      operationId: invokeBsonCold
      summary: Run a function or a composition, loading its code afresh
      <<: *invocation
