"""The table of routes and its OpenAPI document, built from the models that validate requests."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, override

from fastapi import FastAPI, Response
from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from noiseridge.api.problems import PROBLEM_MEDIA_TYPE, Problem
from noiseridge.operations.operation import Operation
from noiseridge.operations.predict.served import SERVED_OPERATION, ModelsAnswer
from noiseridge.operations.registry import OPERATIONS
from noiseridge.operations.serialization import ResponseFormat

_ERROR_DESCRIPTIONS = {
    408: "The request body timed out.",
    413: "The request exceeds a limit. `detail` names the limit, and what to change.",
    422: "The request is invalid, or has no solution. `errors` gives the locations.",
    503: "The service is busy. Retry after the number of seconds in the Retry-After header.",
}
_SERVED_ERROR_DESCRIPTIONS = {404: "No model has this name.", **_ERROR_DESCRIPTIONS}
_NAME_PARAMETER = {
    "name": "name",
    "in": "path",
    "required": True,
    "description": "The name of a served model.",
    "schema": {"type": "string"},
}
_FILE_DESCRIPTION = (
    "CSV, TSV, Parquet, Arrow IPC, xlsx or svmlight, optionally compressed with gzip or zip."
)


@dataclass(frozen=True)
class OperationRoute:
    """One operation with one request model (JSON or upload) and one response format.

    Each format has its own route, because a generated client reads one media type from a route.
    """

    operation: Operation
    request_model: type[BaseModel]
    response_format: ResponseFormat

    @property
    def is_upload(self) -> bool:
        return self.request_model is self.operation.upload_request

    @property
    def is_served(self) -> bool:
        """Whether the path names a served model."""
        return self.operation.name == SERVED_OPERATION.name

    @property
    def returns_json(self) -> bool:
        return self.response_format.name == "json"

    @property
    def path(self) -> str:
        upload_suffix = "/upload" if self.is_upload else ""
        format_suffix = "" if self.returns_json else f"/{self.response_format.name}"
        return f"/v1/{self.operation.name}{upload_suffix}{format_suffix}"

    @property
    def example(self) -> Mapping[str, Any]:
        return self.operation.upload_example if self.is_upload else self.operation.example

    def build_openapi_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of `add_api_route` that document this route."""
        summary = self.operation.summary
        description = _normalize_whitespace(self.operation.description)
        if self.is_upload:
            summary += ", from a file"
            description += " The example options are for [this file](examples/tiny.csv)."
        if not self.returns_json:
            summary += f", as {self.response_format.description}"
            description += (
                f" `?format={self.response_format.name}` on the JSON route is equivalent."
            )
        return {
            "operation_id": self.path.removeprefix("/v1/").replace("{name}/", "").replace("/", "_"),
            "tags": [self.operation.name.partition("/")[0]],
            "summary": summary,
            "description": description,
            "response_class": Response,
            "openapi_extra": {
                **({"parameters": [_NAME_PARAMETER]} if self.is_served else {}),
                "requestBody": {"required": True, "content": self._describe_request_body()},
                "responses": self._describe_responses(),
            },
        }

    def _describe_request_body(self) -> dict[str, Any]:
        reference = _make_reference(self.request_model)
        if not self.is_upload:
            return {"application/json": {"schema": reference}}
        fields = self.request_model.model_fields.values()
        requires_options = any(field.is_required() for field in fields)
        schema = {
            "type": "object",
            "properties": {
                "file": {"type": "string", "format": "binary", "description": _FILE_DESCRIPTION},
                "options": {**reference, "description": "The options, as JSON."},
            },
            "required": ["file", "options"] if requires_options else ["file"],
        }
        encoding = {"options": {"contentType": "application/json"}}
        return {"multipart/form-data": {"schema": schema, "encoding": encoding}}

    def _describe_responses(self) -> dict[str, Any]:
        if self.returns_json:
            schema = _make_reference(self.operation.response_model)
        elif self.response_format.is_text:
            schema = {"type": "string"}
        else:
            schema = {"type": "string", "format": "binary"}
        content = {self.response_format.media_type: {"schema": schema}}
        responses = {"200": {"description": "The result.", "content": content}}
        problem_content = {PROBLEM_MEDIA_TYPE: {"schema": _make_reference(Problem)}}
        errors = _SERVED_ERROR_DESCRIPTIONS if self.is_served else _ERROR_DESCRIPTIONS
        for status, description in errors.items():
            responses[str(status)] = {"description": description, "content": problem_content}
        return responses


def _list_routes(operations: Iterable[Operation]) -> list[OperationRoute]:
    return [
        OperationRoute(operation, request_model, response_format)
        for operation in operations
        for response_format in operation.formats
        for request_model in (operation.json_request, operation.upload_request)
        if request_model is not None
    ]


ROUTES = _list_routes(OPERATIONS.values())
SERVED_ROUTES = _list_routes([SERVED_OPERATION])
# /docs shows its sections in this order.
TAGS = [
    *({"name": name} for name in OPERATIONS),
    {
        "name": "models",
        "description": "Only for a server that was started with `--model NAME=PATH`. On any other "
        "the list is empty and every name gives 404: send the model to `predict` instead.",
    },
]


def add_schemas(app: FastAPI) -> None:
    """Add the component schemas and the examples to the OpenAPI document that `app` caches."""
    document, schemas = app.openapi(), _generate_schemas()
    list_response = document["paths"]["/v1/models"]["get"]["responses"]["200"]
    list_response["content"] = {"application/json": {"schema": _make_reference(ModelsAnswer)}}
    for route in (*ROUTES, *SERVED_ROUTES):
        # FastAPI would strip the nulls from an example that was passed in `openapi_extra`.
        schemas[route.request_model.__name__]["examples"] = [route.example]
        if not route.is_upload:
            body = document["paths"][route.path]["post"]["requestBody"]
            body["content"]["application/json"]["example"] = route.example
    document["components"] = {"schemas": schemas}


def _generate_schemas() -> dict[str, Any]:
    """Return the JSON Schema of every request and response model, by name."""
    models: list[type[BaseModel]] = [Problem, ModelsAnswer]
    for route in (*ROUTES, *SERVED_ROUTES):
        models += [route.request_model, route.operation.response_model]
    _, root_schema = models_json_schema(
        [(model, "validation") for model in dict.fromkeys(models)],
        ref_template="#/components/schemas/{model}",
        schema_generator=_SchemaGenerator,
    )
    schemas: dict[str, Any] = root_schema["$defs"]
    for schema in schemas.values():
        for field in schema["properties"].values():
            # TypeScript generators treat a field with a default as required, so the default moves
            # to the description.
            default = field.pop("default", None)
            field["description"] = _normalize_whitespace(field["description"])
            if default is not None and "default" not in field["description"]:
                field["description"] += f" The default is {json.dumps(default)}."
    return schemas


class _SchemaGenerator(GenerateJsonSchema):
    @override
    def field_title_should_be_set(self, schema: Any) -> bool:
        """Omit field titles: client generators name types after titles, which would collide."""
        return False


def _make_reference(model: type[BaseModel]) -> dict[str, str]:
    return {"$ref": f"#/components/schemas/{model.__name__}"}


def _normalize_whitespace(text: str) -> str:
    return " ".join(text.split())
