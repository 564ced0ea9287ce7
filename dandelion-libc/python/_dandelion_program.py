"""Tells a program from a script that was meant to have a handler."""

import ast

from _dandelion_report import ScriptError

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, ast.ClassDef, ast.Import, ast.ImportFrom, ast.Assign, ast.AnnAssign)


def check(tree: ast.Module, path: str) -> None:
    """Raise if running this script, which has no `def handler`, cannot be what its author wants."""

    def mistake(line: int, advice: str) -> ScriptError:
        return ScriptError(path, line, NameError, f"the script has no `def handler`{advice}")

    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    unused = [
        node
        for node in tree.body
        if isinstance(node, FUNCTIONS) and node.name not in used and not node.decorator_list
    ]
    for function in unused:
        if is_near(function.name):
            raise mistake(function.lineno, f"; did you mean `handler` for `{function.name}`?")

    statements = tree.body[ast.get_docstring(tree) is not None :]
    if not all(isinstance(node, DEFINITIONS) for node in statements):
        return
    if unused:
        last = unused[-1]
        advice = f", and only defines things; rename `{last.name}` to `handler`, or call it"
        raise mistake(last.lineno, advice)
    # An import or an assignment can be a whole program, but hardly one that binds this name.
    imported = {node.asname or node.name for node in ast.walk(tree) if isinstance(node, ast.alias)}
    if not statements or "handler" in used | imported:
        line = statements[-1].lineno if statements else 1
        raise mistake(line, ", and only defines things; add one at its top level")


def is_near(name: str) -> bool:
    from difflib import SequenceMatcher

    return SequenceMatcher(None, name.lower(), "handler").ratio() >= 0.8
