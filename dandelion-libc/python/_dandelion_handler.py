"""Works out once how call.c is to call the handler, and describes what goes wrong in a call."""

import _ast
import json
import sys

import _dandelion
import dandelion
from _dandelion_random import fork_hooks
from _dandelion_report import ScriptError
from dandelion import Item
from dandelion._json import ENCODER, culprit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import NoReturn

# What an item can be turned into, and what it must then hold.
FORMS: dict[type, str] = {
    bytes: "bytes",
    str: "UTF-8 text",
    int: "an integer",
    float: "a number",
    dict: "a JSON object",
    Item: "an item",
}
CHOICES = "bytes, str, int, float, dict, dandelion.Item, or a list of one of those"


class Handler:
    """The signature is read from the script's text, as the worker reads it, so that a decorator
    need not preserve it."""

    def __init__(
        self,
        definition: _ast.FunctionDef | _ast.AsyncFunctionDef,
        path: str,
        module: "ModuleType",
    ) -> None:
        # While the module lives, finalising clears its variables, which closes its files.
        self.module = module
        self.path, self.line = path, definition.lineno
        self.function = vars(module).get("handler")
        if not callable(self.function):
            self.fail(TypeError, "the name `handler` has been given to something else; rename that")
        if isinstance(definition, _ast.AsyncFunctionDef):
            self.function = in_event_loop(self.function)

        signature = definition.args
        positional = signature.posonlyargs + signature.args
        self.parameters = positional + signature.kwonlyargs
        self.keywords = tuple(parameter.arg for parameter in signature.kwonlyargs)
        required = [None] * (len(positional) - len(signature.defaults))
        self.defaults = [
            () if default is None else (self.evaluate(default),)
            for default in [*required, *signature.defaults, *signature.kw_defaults]
        ]
        self.sets = self.bind()
        inputs = _dandelion.set_names(False)
        if "request" in inputs or "response" in _dandelion.set_names(True):
            # Otherwise a handler that names `dandelion.Response` would import it in each call.
            dandelion.Response  # noqa: B018
        if web := sys.modules.get("dandelion._web"):
            FORMS[web.Request] = "an HTTP request"
        self.forms = [self.form(parameter) for parameter in self.parameters]
        for parameter, number, (form, _) in zip(self.parameters, self.sets, self.forms):
            # A route would fill any other input from the query, where a caller could forge a request.
            if web and form is web.Request and inputs[number] != "request":
                message = (
                    f"a Request comes in the input `request`; rename `{inputs[number]}` to that"
                )
                self.fail(TypeError, message, parameter)

    def plan(self) -> tuple[object, ...]:
        parameters = [
            (number, *form, *default)
            for number, form, default in zip(self.sets, self.forms, self.defaults, strict=True)
        ]
        loads, dumps = json.loads, ENCODER.encode
        return self.function, parameters, self.keywords, Item, loads, dumps, fork_hooks

    def bind(self) -> list[int]:
        """The number of each parameter's input."""
        inputs = _dandelion.set_names(False)
        names = [parameter.arg for parameter in self.parameters]
        if len(names) != len(inputs):
            self.fail(
                TypeError,
                f"the parameters of `handler` are {listed(names)}, but the function's inputs are "
                f"{listed(inputs)}; make them agree, or leave `inputs` out",
            )
        if set(names) == set(inputs):
            return [inputs.index(name) for name in names]
        return list(range(len(names)))

    def evaluate(self, expression: _ast.expr) -> object:
        return eval(compile(_ast.Expression(expression), self.path, "eval"), vars(self.module))

    def form(self, parameter: _ast.arg) -> tuple[type, bool]:
        """The type of each item, and whether the parameter takes a list of them."""
        if parameter.annotation is None:
            return bytes, False
        try:
            form, arguments = self.resolve(self.evaluate(parameter.annotation))
            is_list = form is list
            if is_list:
                form = self.resolve(arguments[0])[0] if arguments else bytes
        except (NameError, AttributeError, SyntaxError, TypeError) as error:
            problem = f"cannot be evaluated ({error})"
        else:
            if isinstance(form, type) and form in FORMS:
                return form, is_list
            problem = "is not a form that an input can take"
        message = f"the annotation of `{parameter.arg}` {problem}; use {CHOICES}"
        self.fail(TypeError, message, parameter)

    def resolve(self, annotation: object) -> tuple[object, tuple[object, ...]]:
        """An annotation's type and arguments, less any quotes and any `| None`."""
        annotation = getattr(annotation, "__forward_arg__", annotation)
        if isinstance(annotation, str):
            return self.resolve(eval(annotation, vars(self.module)))
        arguments: tuple[object, ...] = getattr(annotation, "__args__", ())
        origin = getattr(annotation, "__origin__", annotation)
        if len(arguments) == 2 and type(None) in arguments and not isinstance(origin, type):
            return self.resolve(arguments[arguments[0] is type(None)])
        typing = sys.modules.get("typing")
        return dict if typing and typing.is_typeddict(origin) else origin, arguments

    def fail(self, kind: type[Exception], message: str, at: _ast.arg | None = None) -> "NoReturn":
        raise ScriptError(self.path, at.lineno if at else self.line, kind, message)

    def reject_count(self, index: int, count: int) -> "NoReturn":
        parameter, form = self.parameters[index], self.forms[index][0].__name__
        fix = "call the function in a `for each`" if count else "give it a default"
        message = (
            f"`{parameter.arg}` takes exactly one item, and was given {count}; "
            f"annotate it as `list[{form}]`, or {fix}"
        )
        self.fail(TypeError, message, parameter)

    def reject_item(self, index: int, position: int, error: ValueError) -> "NoReturn":
        parameter, (form, is_list) = self.parameters[index], self.forms[index]
        what = f"{parameter.arg}[{position}]" if is_list else parameter.arg
        message = (
            f"`{what}` is not {FORMS[form]} ({str(error)[:200]}); "
            f"correct the input, or annotate it as `{'list[bytes]' if is_list else 'bytes'}`"
        )
        self.fail(ValueError, message, parameter)

    def reject_result(self, count: int) -> "NoReturn":
        self.fail(
            TypeError,
            f"`handler` returned {count} value{'' if count == 1 else 's'}, but the function's "
            f"outputs are {listed(_dandelion.set_names(True))}; "
            "return a tuple with one value for each, and a list for several items",
        )

    def convert(self, number: int, value: object) -> object:
        """Python's own number for one of NumPy's, or a Response's bytes. Any other is rejected."""
        if (web := sys.modules.get("dandelion._web")) and isinstance(value, web.Response):
            if (output := _dandelion.set_names(True)[number]) == "response":
                return bytes(value)
            self.fail(
                TypeError,
                f"`handler` returned a Response for the output `{output}`; annotate it with "
                '`-> Response`, or set `outputs = ["response"]`',
            )
        numpy = sys.modules.get("numpy")
        if numpy and isinstance(value, (numpy.integer, numpy.bool_)):
            return value.item()
        if numpy and isinstance(value, numpy.floating):
            return float(value)
        self.fail(
            TypeError,
            f"`handler` returned a `{type(value).__name__}` as an item of "
            f"`{_dandelion.set_names(True)[number]}`; return {CHOICES}",
        )

    def reject_json(self, value: object, error: Exception) -> "NoReturn":
        problem = culprit(value, "result") or str(error)[:200]
        self.fail(ValueError, f"`handler` returned a dict that is not JSON: {problem}")

    def reject_label(self, name: object, key: object) -> "NoReturn":
        self.fail(
            TypeError,
            f"`handler` returned an Item with the name {name!r:.80} and the key {key!r:.80}; "
            f"a name is a str, and a key is None or an int from 0 to {2**32 - 1}",
        )


def in_event_loop(function: "Callable[..., object]") -> "Callable[..., object]":
    import asyncio

    def call(*arguments: object, **keywords: object) -> object:
        result = function(*arguments, **keywords)
        # A decorator may have run it already.
        return asyncio.run(result) if asyncio.iscoroutine(result) else result

    return call


def listed(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names) or "none"
