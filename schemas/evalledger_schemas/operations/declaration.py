"""How an operation is declared: as a method of an `ApiGroup`, with a signature, a docstring and no body.

    class RunsApi(ApiGroup):
        @operation("get_run", "GET", "/api/v1/runs/{run}", needs=SEE_RUNS)
        def get(self, run: RunReference, *, position: Position = None) -> RunView:
            '''Returns one run.'''

Calling the method hands the operation and its arguments to the group's sender, which makes an HTTP request or calls
the handler in this process. The signature says how each argument travels:

- one that the path names goes in the path;
- `idempotency_key` goes in the `Idempotency-Key` header;
- a document is the JSON body, and a binary file is the body as a tar archive;
- one that is annotated with a `BodyEncoding` is the body, in that encoding;
- with `body=Model`, those that are fields of that model make up the JSON body;
- any other goes in the query, under its name in camelCase.

`Field(alias=...)` gives an argument another name in the path or the query. `ObjectKind` says what a path's argument
names, where its own name does not.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property, wraps
from typing import Annotated, Any, BinaryIO, ClassVar, Literal, TypeVar, cast, get_args, get_origin, get_type_hints

from pydantic import TypeAdapter
from pydantic.alias_generators import to_camel
from pydantic.fields import FieldInfo

from evalledger_schemas.base import Document
from evalledger_schemas.permissions import Permissions

Method = TypeVar("Method", bound=Callable[..., Any])
Location = Literal["path", "query", "header", "body", "body_field", "archive", "encoded_body"]
Arguments = dict[str, Any]

# In place of a document, a caller may give the JSON that the HTTP API takes.
Json = Mapping[str, Any]


@dataclass(frozen=True)
class BodyEncoding:
    """How an argument becomes a request's body, and back. If `decode` raises `ValueError`, the body is malformed."""

    description: str
    encode: Callable[[Any], bytes]
    decode: Callable[[bytes], Any]
    media_type: str | None = None


@dataclass(frozen=True)
class ObjectKind:
    """The kind of object that a path's argument names. Text that cannot name one is refused as `<name>_not_found`."""

    name: str


@dataclass(frozen=True)
class Parameter:
    """One argument of an operation, and where it travels in an HTTP request."""

    name: str
    wire_name: str
    location: Location
    annotation: Any
    default: Any
    description: str | None
    encoding: BodyEncoding | None
    object_kind: str

    @cached_property
    def validator(self) -> TypeAdapter[Any]:
        """Checks a value against the annotation's type and constraints. Its alias and description play no part."""
        details = FieldInfo.from_annotation(self.annotation)
        constrained: Any = Annotated[details.annotation, *details.metadata] if details.metadata else details.annotation
        return TypeAdapter(constrained)


@dataclass(eq=False)
class Operation:
    """All that is declared of one operation. As a decorator, it declares the method below it.

    Attributes:
        name: Its `operationId` in OpenAPI, and its name in the server's log and metrics.
        needs: The caller must have all of these permissions.
        needs_any: The caller must also have at least one of these.
        status: The HTTP status of success.
        body: The model of the JSON body, where the method takes that model's fields as separate arguments.
        max_body_bytes: The largest body, where the server's ordinary limit is too small.
        any_json: Whether the body may hold other people's JSON, and so numbers with fractions.
        media_type: That of a result which is text or bytes, or a function of the arguments that gives it.
        omit_defaults: Leaves fields that have their default value out of the request's or the response's JSON.
        timeout_seconds: How long a client waits for a server that sends nothing.
        retry_seconds: How long a client sends it again to a server that is away, in place of the client's own limit.
        waits_for_storage: Whether a host calls it again while the ledger's database is away or its disk is full.
        wrapped_in: The response, where the result is not a document: its first field is the result, and any other null.
    """

    name: str
    http_method: Literal["GET", "POST", "PUT", "DELETE"]
    path: str
    _: KW_ONLY
    needs: Permissions
    needs_any: Permissions = ()
    status: int = 200
    body: type[Document] | None = None
    max_body_bytes: int | None = None
    any_json: bool = False
    media_type: str | Callable[[Arguments], str] | None = None
    omit_defaults: Literal["request", "response"] | None = None
    timeout_seconds: float = 600
    retry_seconds: float | None = None
    waits_for_storage: bool = False
    wrapped_in: type[Document] | None = None
    function: Callable[..., Any] = field(init=False)
    group: type["ApiGroup"] = field(init=False)

    def __call__(self, function: Method) -> Method:
        self.function = function

        @wraps(function)
        def call(group: ApiGroup, /, *positional: Any, **named: Any) -> Any:
            bound = self.signature.bind(group, *positional, **named)
            bound.apply_defaults()
            del bound.arguments["self"]
            return group._send(self, bound.arguments)

        vars(call)["operation"] = self
        return cast(Method, call)

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @cached_property
    def _annotations(self) -> dict[str, Any]:
        return get_type_hints(self.function, include_extras=True)

    @cached_property
    def parameters(self) -> list[Parameter]:
        _self, *declared = self.signature.parameters.values()
        return [self._parameter(one.name, one.default) for one in declared]

    @property
    def result_type(self) -> Any:
        return self._annotations["return"]

    def wrap(self, result: Any) -> Any:
        """Returns the response that carries a result."""
        if self.wrapped_in is None:
            return result
        first, *others = self.wrapped_in.model_fields
        return self.wrapped_in(**{first: result}, **dict.fromkeys(others))

    def unwrap(self, response: Document) -> Any:
        """Returns the result that a response carries."""
        if self.wrapped_in is None:
            return response
        first, *_ = self.wrapped_in.model_fields
        return getattr(response, first)

    def _parameter(self, name: str, default: Any) -> Parameter:
        annotation = self._annotations[name]
        details = FieldInfo.from_annotation(annotation)
        wire_name = details.alias or name
        encoding = next((one for one in details.metadata if isinstance(one, BodyEncoding)), None)
        kind = next((one.name for one in details.metadata if isinstance(one, ObjectKind)), name.removesuffix("_id"))
        location: Location
        if f"{{{wire_name}}}" in self.path:
            location = "path"
        elif name == "idempotency_key":
            location = "header"
        elif encoding:
            location = "encoded_body"
        elif details.annotation is BinaryIO:
            location = "archive"
        elif self.body and name in self.body.model_fields:
            location = "body_field"
        elif document := _document_in(annotation):
            location, annotation = "body", document
        else:
            location, wire_name = "query", details.alias or to_camel(name)
        return Parameter(name, wire_name, location, annotation, default, details.description, encoding, kind)


def _document_in(annotation: Any) -> type[Document] | None:
    """Returns the document that an annotation such as `Model` or `Model | Json` names, if it names one."""
    if get_origin(annotation) is Annotated:
        return None
    for choice in (annotation, *get_args(annotation)):
        if isinstance(choice, type) and issubclass(choice, Document):
            return choice
    return None


# The spelling that declarations use, since a decorator's name is in lower case.
operation = Operation

Sender = Callable[[Operation, Arguments], Any]


class ApiGroup:
    """A set of related operations, such as `client.runs`. `send` carries out each call."""

    operations: ClassVar[list[Operation]]

    def __init__(self, send: Sender) -> None:
        self._send = send

    def __init_subclass__(cls) -> None:
        cls.operations = [member.operation for member in vars(cls).values() if hasattr(member, "operation")]
        for declared in cls.operations:
            declared.group = cls


def operation_of(method: Callable[..., Any]) -> Operation:
    """Returns the declaration of a method of an `ApiGroup`."""
    declared: Operation = vars(method)["operation"]
    return declared
