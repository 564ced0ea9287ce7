"""Calls a handler as AWS Lambda does, in a function with the setting `lambda`."""

import json
import os
import sys
import time
import uuid
from functools import cached_property
from types import CoroutineType, ModuleType, SimpleNamespace

from _dandelion_handler import Handler
from dandelion._json import culprit, plain

NAMES = ("handler", "lambda_handler")


class Context:
    """It reads the clock and random bytes only when asked, so that a result can be cached."""

    client_context = None

    def __init__(self, timeout: int) -> None:
        self.function_name = os.environ["AWS_LAMBDA_FUNCTION_NAME"]
        self.function_version = os.environ["AWS_LAMBDA_FUNCTION_VERSION"]
        self.memory_limit_in_mb = os.environ["AWS_LAMBDA_FUNCTION_MEMORY_SIZE"]
        region = os.environ.get("AWS_REGION", "local")
        self.invoked_function_arn = (
            f"arn:aws:lambda:{region}:000000000000:function:{self.function_name}"
        )
        self.log_group_name = f"/aws/lambda/{self.function_name}"
        self.log_stream_name = self.function_version
        self.identity = SimpleNamespace(cognito_identity_id=None, cognito_identity_pool_id=None)
        self._timeout = timeout

    @cached_property
    def aws_request_id(self) -> str:
        return str(uuid.uuid4())

    @cached_property
    def _deadline(self) -> float:
        return time.monotonic() * 1000 + self._timeout

    def get_remaining_time_in_millis(self) -> int:
        return max(0, round(self._deadline - time.monotonic() * 1000))

    def log(self, message: object) -> None:
        print(message, end="", file=sys.stderr)


def plain_as_on_aws(value: object) -> object:
    if isinstance(value, bytes):
        return value.decode()
    # DynamoDB's numbers.
    if (decimal := sys.modules.get("decimal")) and isinstance(value, decimal.Decimal):
        return int(value) if value.is_finite() and value == value.to_integral() else float(value)
    return plain(value)


class LambdaHandler(Handler):
    """To call.c it is a handler that takes a list of bytes, and returns text."""

    def __init__(self, path: str, module: ModuleType, timeout: int) -> None:
        self.module, self.path, self.line = module, path, 1
        found = [vars(module)[name] for name in NAMES if callable(vars(module).get(name))]
        if not found:
            message = "with `lambda`, the script needs a `handler` or a `lambda_handler`; add one"
            self.fail(NameError, message)
        self.handler = found[0]
        if (code := getattr(self.handler, "__code__", None)) and code.co_filename == path:
            self.line = code.co_firstlineno
        self.function, self.keywords = self.call, ()
        self.sets, self.forms, self.defaults = [0], [(bytes, True)], [()]
        self.context = Context(timeout)
        self.encode = json.JSONEncoder(allow_nan=False, default=plain_as_on_aws).encode
        # On AWS the root logger has a handler, so scripts only set its level.
        if logging := sys.modules.get("logging"):
            logging.basicConfig(format="[%(levelname)s]\t%(message)s")

    def call(self, events: list[bytes]) -> str:
        if len(events) > 1:
            problem = f"it takes one event, and was given {len(events)}; call it in a `for each`"
            self.fail(TypeError, problem)
        try:
            event = json.loads(events[0]) if events and events[0] else {}
        except ValueError as error:
            self.fail(ValueError, f"the event is not JSON ({error}); correct the input")
        result = self.handler(event, self.context)
        if isinstance(result, CoroutineType):
            import asyncio

            result = asyncio.run(result)
        try:
            return self.encode(result)
        except (TypeError, ValueError) as error:
            problem = culprit(result, "result") or str(error)[:200]
            self.fail(ValueError, f"the handler's result is not JSON: {problem}")
