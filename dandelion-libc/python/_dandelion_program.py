"""Scripts without a handler: tells a program from a mistake, and imports its libraries early."""

import ast
import sys
from importlib.machinery import PathFinder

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


def import_libraries(tree: ast.Module) -> None:
    """Run the imports that a program begins with, up to the first of a module of its own.

    Libraries read the clock when they are imported, as `logging` does, and in the program itself
    that would end start-up. The program's own statements then find them imported.
    """
    own_folders = [folder for folder in sys.path[:-1] if folder.startswith("/app")]
    for node in tree.body[ast.get_docstring(tree) is not None :]:
        if isinstance(node, ast.Import):
            imports: list[tuple[str, list[str]]] = [(alias.name, []) for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and node.level == 0:
            imports = [(node.module, [alias.name for alias in node.names])]
        else:
            return
        for name, members in imports:
            if PathFinder.find_spec(name.partition(".")[0], own_folders):
                return
            try:
                __import__(name, fromlist=members)
            except Exception:  # noqa: BLE001
                # The program fails at the same import, with its own line in the traceback.
                return


def is_near(name: str) -> bool:
    from difflib import SequenceMatcher

    return SequenceMatcher(None, name.lower(), "handler").ratio() >= 0.8
