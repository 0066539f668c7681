"""What can be learnt about a model file without running it."""

import ast
import json
import os
from pathlib import Path

from bench.errors import UserError, closest
from bench.suite import notebook

_LIBRARIES = {"torch", "mxnet", "mx", "gluon", "sym", "symbol", "nd", "numpy", "np", "npx", "pandas", "pd"}
"""The usual names of packages that hold no data() function, and whose functions return none."""
_PYTORCH_PACKAGES = {"torch", "torchvision", "torchaudio", "timm", "transformers", "lightning", "pytorch_lightning"}


def parse(path: Path) -> ast.Module:
    if path.suffix.lower() == notebook.SUFFIX:
        return ast.parse("\n".join(notebook.cells(path).values()))
    try:
        return ast.parse(path.read_bytes(), str(path))
    except SyntaxError as error:
        raise UserError(f"{path}:{error.lineno or 1}", f"not valid Python: {error.msg}") from None
    except (OSError, ValueError) as error:
        raise UserError(path, f"cannot read it: {error}") from None


def defined_names(path: Path) -> set[str]:
    """The names that the file binds at its top level; `*` if it imports names that cannot be seen.

    `data` is among them only if it may be a function. Classic code has a variable of that name for its input.
    """
    names: set[str] = set()
    pending: list[ast.AST] = [parse(path)]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.ImportFrom):
            imported = {alias.asname or alias.name for alias in node.names}
            names |= imported - {"data", "*"} if (node.module or "").partition(".")[0] in _LIBRARIES else imported
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            stored = {each.id for each in ast.walk(node) if isinstance(each, ast.Name) and type(each.ctx) is ast.Store}
            names |= stored if _may_be_a_function(node.value) else stored - {"data"}
        elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"):
            pending.extend(ast.iter_child_nodes(node))
    return names


def _may_be_a_function(value: ast.expr | None) -> bool:
    if isinstance(value, ast.Tuple):
        return any(map(_may_be_a_function, value.elts))
    if isinstance(value, ast.Call):
        first, *rest = ast.unparse(value.func).split(".")
        return first not in {*_LIBRARIES, "data"} and [first, *rest][-1] not in ("var", "Variable")
    return isinstance(value, ast.Lambda | ast.Name | ast.Attribute | ast.IfExp | ast.Subscript)


def check_python(path: Path) -> set[str]:
    names = defined_names(path)
    if not names & {"model", "*"}:
        meant = closest("model", names)
        rename = f" Rename {meant!r}?" if meant else ""
        returned = "a torch.nn.Module" if is_for_pytorch(path) else "a Gluon block or a Symbol"
        raise UserError(path, "the file defines no model()", f"It should return {returned}.{rename}")
    return names


def is_for_pytorch(path: Path) -> bool:
    """Whether the file, with the modules beside it that it imports, uses PyTorch and not MXNet."""
    return bool(_packages(path) & _PYTORCH_PACKAGES) and not is_for_mxnet(path)


def is_for_mxnet(path: Path) -> bool:
    return bool(_packages(path) & {"mxnet", "gluoncv"})


def _packages(path: Path) -> set[str]:
    nodes = [node for file in neighbours(path) if file == path or file.suffix == ".py" for node in _nodes(file)]
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    return {module.partition(".")[0] for module in modules}


def _nodes(path: Path) -> list[ast.AST]:
    try:
        return list(ast.walk(parse(path)))
    except UserError:
        return []  # The run reports it, if the import is ever reached.


def check_symbol(path: Path) -> None:
    try:
        graph = json.loads(path.read_bytes())
    except json.JSONDecodeError as error:
        raise UserError(f"{path}:{error.lineno}", f"not valid JSON: {error.msg}") from None
    except (OSError, ValueError) as error:
        raise UserError(path, f"cannot read the symbol: {error}") from None
    if not isinstance(graph, dict) or not {"nodes", "heads"} <= graph.keys():
        raise UserError(path, "not an MXNet symbol", "Write one with `block.export()` or `symbol.save()`.")


def neighbours(path: Path, folder: Path | None = None) -> list[Path]:
    """The file, the modules below the folder that it imports, and the files there that they name in a string.

    The folder is the one that imports start from, which by default is the file's own.
    """
    folder = folder or path.parent
    found = {path: None}
    pending = [path]
    while pending:
        source = pending.pop()
        for node in _nodes(source):
            for candidate in _mentioned(node, source, folder):
                candidate = Path(os.path.normpath(candidate))
                if candidate not in found and candidate.is_relative_to(folder) and os.path.isfile(candidate):
                    found[candidate] = None
                    if candidate.suffix == ".py":
                        pending.append(candidate)
    return list(found)


def _mentioned(node: ast.AST, source: Path, folder: Path) -> list[Path]:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return [folder / node.value, source.parent / node.value] if len(node.value) < 256 else []
    if isinstance(node, ast.Import):
        root, modules = folder, [alias.name for alias in node.names]
    elif isinstance(node, ast.ImportFrom):
        root = source.parent.joinpath(*[".."] * (node.level - 1)) if node.level else folder
        modules = [f"{node.module or ''}.{alias.name}".strip(".") for alias in node.names]
    else:
        return []
    stems = [root.joinpath(*parts[: i + 1]) for parts in (m.split(".") for m in modules) for i in range(len(parts))]
    return [file for stem in stems for file in (stem.with_name(f"{stem.name}.py"), stem / "__init__.py")]
