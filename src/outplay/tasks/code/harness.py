"""The script that runs in each of the grader's two sandboxes. It is never imported.

One sandbox runs the program and the other runs the tests, which call it through a pipe. Data is
copied across, and any other object of the program becomes a `RemoteObject`. So no code of the
program runs in the process that compares results and reports them. Python 3.8 must parse this file.
"""

from __future__ import annotations

import ast
import builtins
import copyreg
import enum
import importlib
import importlib.util
import json
import operator
import os
import pickle
import random
import sys
import types
from io import BytesIO
from typing import Any, Callable, NoReturn  # noqa: UP035

MAX_MESSAGE_CHARACTERS = 200
MODULE_NAME = "solution"  # not __main__, so a program's own demonstration does not run
PICKLE_RECURSION_LIMIT = 20_000  # a linked list is as deep as it is long
# Types that are copied although pickle needs their constructors.
VALUE_TYPES = {
    "builtins": ("complex", "range", "bytearray"),
    "collections": ("Counter", "OrderedDict", "deque"),
    "datetime": ("date", "datetime", "time", "timedelta", "timezone"),
    "decimal": ("Decimal",),
    "fractions": ("Fraction",),
}
# An instance of a subclass is copied as its base type, which drops an overridden `__eq__`.
BASE_TYPES = (bool, int, float, str, bytes, list, tuple, dict, set, frozenset)
OPERATIONS: dict[str, Callable[..., Any]] = {
    "__getattr__": getattr,
    "__setattr__": setattr,
    "__bool__": bool,
    "__len__": len,
    "__iter__": iter,
    "__next__": next,
    "__repr__": repr,
    "__str__": str,
    "__getitem__": operator.getitem,
    "__setitem__": operator.setitem,
    "compare": lambda left, right: bool(left == right and not left == object()),  # noqa: SIM201
}


def rebuild(*arguments: Any) -> NoReturn:
    """A placeholder in pickles, which the receiver replaces with its `Endpoint.rebuild`."""
    raise RuntimeError("only Endpoint.receive can load this pickle")


class RemoteObject:
    """A reference to an object in the other process. It never equals a value of this process."""

    _endpoint: Endpoint
    _object_id: int

    def __init__(self, endpoint: Endpoint, object_id: int) -> None:
        vars(self).update(_endpoint=endpoint, _object_id=object_id)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        result, updated_arguments = self._endpoint.request("call", self, arguments, keywords)
        for original, updated in zip([*arguments, *keywords.values()], updated_arguments):  # noqa: B905
            copy_in_place(updated, original)
        return result

    def __eq__(self, other: object) -> bool:
        is_remote = isinstance(other, RemoteObject)
        return is_remote and self._endpoint.request("compare", self, other) is True

    __hash__ = object.__hash__


def forward_operation(name: str) -> Callable[..., Any]:
    return lambda self, *arguments: self._endpoint.request(name, self, *arguments)


for operation_name in OPERATIONS.keys() - {"compare"}:
    setattr(RemoteObject, operation_name, forward_operation(operation_name))


def copy_in_place(updated: Any, original: Any) -> None:
    """Apply a function's changes to its argument to the caller's object."""
    if isinstance(original, (list, bytearray)):
        original[:] = updated
    elif isinstance(original, (dict, set)):
        original.clear()
        original.update(updated)
    elif type(original).__module__ == MODULE_NAME and type(updated) is type(original):
        getattr(original, "__dict__", {}).update(getattr(updated, "__dict__", {}))


class Endpoint:
    """One end of the pipes. A subclass decides what it sends, loads and executes."""

    def __init__(self, job: dict[str, Any]) -> None:
        self.reader, self.writer = os.fdopen(job["input"], "rb"), os.fdopen(job["output"], "wb")
        self.process_id = os.getpid()
        self.exported_objects: dict[int, Any] = {}
        self.remote_objects: dict[int, RemoteObject] = {}
        self.shared_classes: dict[str, Any] = {}  # whose instances are copied
        module = sys.modules[MODULE_NAME] = types.ModuleType(MODULE_NAME)
        self.namespace = vars(module)

    def reduce(self, value: Any) -> Any:
        """Return pickle's recipe for a value that is not of an exact built-in type."""
        raise NotImplementedError

    def find_global(self, module: str, name: str) -> Any:
        raise NotImplementedError

    def execute(self, source: str, filename: str) -> None:
        exec(compile(source, filename, "exec", dont_inherit=True), self.namespace)

    def load_prelude(self, prelude: str, defined_name: str) -> None:
        self.execute(prelude, "<prompt>")
        for name, value in self.namespace.items():
            if isinstance(value, type) and value.__module__ == MODULE_NAME and name != defined_name:
                self.shared_classes[name] = value

    def export(self, value: Any) -> Any:
        self.exported_objects[id(value)] = value
        return rebuild, ("remote", id(value))

    def rebuild(self, kind: str, key: Any, *arguments: Any) -> Any:
        if kind == "remote":
            return self.remote_objects.setdefault(key, RemoteObject(self, key))
        return self.exported_objects[key] if kind == "local" else key

    def serialize(self, message: Any) -> bytes:
        endpoint, buffer, recursion_limit = self, BytesIO(), sys.getrecursionlimit()

        class Pickler(pickle.Pickler):
            def reducer_override(self, value: Any) -> Any:
                if type(value) is RemoteObject:
                    return rebuild, ("local", value._object_id)
                return NotImplemented if value is rebuild else endpoint.reduce(value)

        sys.setrecursionlimit(max(recursion_limit, PICKLE_RECURSION_LIMIT))
        try:
            Pickler(buffer, 4).dump(message)
        finally:
            sys.setrecursionlimit(recursion_limit)
        return buffer.getvalue()

    def send(self, payload: bytes) -> None:
        if os.getpid() != self.process_id:  # a fork of the program must not answer too
            os._exit(0)
        try:
            self.writer.write(len(payload).to_bytes(8, "big") + payload)
            self.writer.flush()
        except OSError:
            os._exit(0)

    def receive(self) -> Any:
        """Exit if the other process has ended. A test could catch an exception."""
        endpoint = self

        class Unpickler(pickle.Unpickler):
            def find_class(self, module: str, name: str) -> Any:
                if (module, name) == ("__main__", "rebuild"):
                    return lambda *arguments: endpoint.rebuild(*arguments)
                return endpoint.find_global(module, name)

        try:
            size = int.from_bytes(self.reader.read(8), "big")
            payload = self.reader.read(size)
        except (OSError, MemoryError, OverflowError):
            os._exit(0)
        if not payload or len(payload) < size:
            os._exit(0)
        return Unpickler(BytesIO(payload)).load()

    def request(self, *message: Any) -> Any:
        """Return the other process's result, and serve its callbacks meanwhile."""
        self.send(self.serialize(message))
        while True:
            kind, *arguments = self.receive()
            if kind == "result":
                return arguments[0]
            if kind == "error":
                raise self.create_exception(*arguments)
            self.respond(lambda: self.perform(kind, *arguments))  # noqa: B023

    def respond(self, compute_result: Callable[[], Any]) -> None:
        try:
            payload = self.serialize(("result", compute_result()))
        except BaseException as error:
            class_names = [base.__name__ for base in type(error).__mro__]
            payload = self.serialize(("error", class_names, str(error)))
        self.send(payload)

    def perform(self, operation: str, target: Any, *operands: Any) -> Any:
        if operation != "call":
            return OPERATIONS[operation](target, *operands)
        arguments, keywords = operands
        values = [*arguments, *keywords.values()]
        snapshot = self.serialize(values)
        result = target(*arguments, **keywords)
        return result, [] if self.serialize(values) == snapshot else values

    def create_exception(self, class_names: list[str], message: str) -> Any:
        """Return an exception with the remote one's name, message and nearest known base."""
        candidates = [self.shared_classes.get(n) or getattr(builtins, n, None) for n in class_names]
        base = next(c for c in candidates if isinstance(c, type) and issubclass(c, BaseException))
        subclass: Any = type(class_names[0], (base,), {"__str__": lambda _: str(message)})
        return subclass.__new__(subclass, message)


class ProgramEndpoint(Endpoint):
    def reduce(self, value: Any) -> Any:
        value_type: Any = type(value)
        owner = value if isinstance(value, type) else value_type
        if owner.__name__ in VALUE_TYPES.get(owner.__module__, ()):
            return NotImplemented
        if owner is value and value in BASE_TYPES:
            return rebuild, ("type", value.__name__)
        if value_type.__module__ == MODULE_NAME and value_type.__name__ in self.shared_classes:
            if isinstance(value, enum.Enum):
                return rebuild, ("member", value_type.__name__, value.name)
            constructor, arguments, *state = value.__reduce_ex__(4)
            if constructor is vars(copyreg)["__newobj__"]:
                return (rebuild, ("instance", value_type.__name__, *arguments[1:]), *state)
        if value_type.__module__ == "numpy" and hasattr(value, "tolist"):
            if value.shape:
                return rebuild, ("array", value.tolist(), str(value.dtype))
            return rebuild, ("value", value.tolist())
        for base in BASE_TYPES:
            if isinstance(value, base):
                return rebuild, ("value", str.__str__(value) if base is str else base(value))  # type: ignore[arg-type]
        return self.export(value)

    def find_global(self, module: str, name: str) -> Any:
        return operator.attrgetter(name)(importlib.import_module(module))

    def rebuild(self, kind: str, key: Any, *arguments: Any) -> Any:
        if kind != "class":
            return super().rebuild(kind, key)
        placeholder = self.shared_classes.setdefault(
            key, type(key, (), {"__module__": MODULE_NAME})
        )
        return self.namespace.get(key, placeholder)

    def perform(self, operation: str, target: Any, *operands: Any) -> Any:
        if operation == "load":
            random.seed(0)
            self.load_prelude(*operands)
            self.execute(target, "<program>")
            return list(self.namespace)
        if operation == "get_global":
            return self.namespace[target]
        return super().perform(operation, target, *operands)

    def run(self, job: dict[str, Any]) -> NoReturn:
        while True:
            self.respond(lambda: self.perform(*self.receive()))


class TestEndpoint(Endpoint):
    def reduce(self, value: Any) -> Any:
        is_local = getattr(value, "__module__", None) == MODULE_NAME
        if isinstance(value, type) and is_local:
            self.shared_classes[value.__name__] = value
            return rebuild, ("class", value.__name__)
        is_callback = isinstance(value, types.FunctionType) and is_local
        if is_callback or isinstance(value, types.GeneratorType):
            return self.export(value)
        return NotImplemented

    def find_global(self, module: str, name: str) -> Any:
        if name not in VALUE_TYPES.get(module, ()):
            raise TypeError(f"the program sent {module}.{name}, which is not data")
        value_type = getattr(importlib.import_module(module), name)
        # Not the class itself, because a pickle can set the attributes of what it is given.
        return lambda *arguments: value_type(*arguments)

    def rebuild(self, kind: str, key: Any, *arguments: Any) -> Any:
        if kind == "instance":
            return self.shared_classes[key].__new__(self.shared_classes[key], *arguments)
        if kind == "member":
            return self.shared_classes[key].__members__[arguments[0]]
        if kind == "type":
            return {base.__name__: base for base in BASE_TYPES}[key]
        if kind == "array":
            return importlib.import_module("numpy").array(key, *arguments)
        return super().rebuild(kind, key)

    def perform(self, operation: str, target: Any, *operands: Any) -> Any:
        is_exported = self.exported_objects.get(id(target)) is target
        if not is_exported or operation not in ("call", "__bool__", "__iter__", "__next__"):
            raise AttributeError("a test's function or generator can only be called or iterated")
        return super().perform(operation, target, *operands)

    def load_program(self, job: dict[str, Any]) -> None:
        """Bind the program's names that the tests use, except helpers, built-ins and modules."""
        program_names = self.request("load", job["program"], job["prelude"], job["name"])
        self.load_prelude(job["prelude"], job["name"])
        self.namespace.pop(job["name"], None)
        nodes = [node for test in job["tests"] for node in ast.walk(ast.parse(test))]
        used_names = {node.id for node in nodes if isinstance(node, ast.Name)}
        qualifiers = {getattr(n.value, "id", "") for n in nodes if isinstance(n, ast.Attribute)}
        for name in sorted(used_names - set(vars(builtins)) - set(self.namespace) | {job["name"]}):
            if name not in program_names:
                continue
            if name in qualifiers and name != job["name"] and importlib.util.find_spec(name):
                self.namespace[name] = importlib.import_module(name)
            else:
                self.namespace[name] = self.request("get_global", name)

    def run_test(self, test: str) -> None:
        """A lone `assert a == b` that fails says what `a` was."""
        body = ast.parse(test).body
        claim = body[0].test if len(body) == 1 and isinstance(body[0], ast.Assert) else None
        if not (isinstance(claim, ast.Compare) and list(map(type, claim.ops)) == [ast.Eq]):
            self.execute(test, "<test>")
            return
        left, right = (
            eval(compile(ast.Expression(side), "<test>", "eval"), self.namespace)
            for side in (claim.left, claim.comparators[0])
        )
        if not left == right:
            raise AssertionError(f"got {left!r}")

    def run(self, job: dict[str, Any]) -> NoReturn:
        """Report one JSON line for loading the program, and one for each test."""
        steps: list[Any] = [(self.load_program, job), *((self.run_test, t) for t in job["tests"])]
        for step, argument in steps:
            random.seed(0)  # some published tests draw their cases
            try:
                step(argument)
                failure = None
            except BaseException as error:
                message = f"{type(error).__name__}: {error}"[:MAX_MESSAGE_CHARACTERS].rstrip(": ")
                failure = message.encode(errors="replace").decode()  # it may go into a prompt
            os.write(int(sys.argv[-1]), f"{json.dumps(failure)}\n".encode())
            if failure and argument is job:
                break
        os._exit(0)


def main() -> None:
    vars(sys.modules["__main__"])["rebuild"] = rebuild  # where pickle looks it up
    job = json.load(sys.stdin)
    (TestEndpoint if "tests" in job else ProgramEndpoint)(job).run(job)


if __name__ == "__main__":
    main()
