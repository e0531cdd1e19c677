"""The endpoints of the models that are served by name."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from fastapi import APIRouter, Request, Response

from noiseridge.api.admission import AdmissionController
from noiseridge.api.openapi import SERVED_ROUTES, OperationRoute
from noiseridge.api.problems import NotFoundError
from noiseridge.api.routes import add_route, handle_request
from noiseridge.operations.predict.served import ModelsAnswer, bind_model, describe_model
from noiseridge.operations.schemas.stored_model import Model
from noiseridge.operations.serialization import JSON
from noiseridge.refusals import quote_text

_NO_MODELS_HINT = (
    "This server has no models. Start it with `--model NAME=PATH`, or send the model to "
    "`/v1/predict`."
)


def add_model_routes(
    router: APIRouter, admission: AdmissionController, models: Mapping[str, Model]
) -> None:
    """Add `GET /v1/models` and each of `SERVED_ROUTES` to `router`."""
    # A wide model has megabytes of column names, so the list is encoded only once.
    answer = ModelsAnswer(models=[describe_model(name, model) for name, model in models.items()])
    encoded_answer = b"".join(JSON.encode(answer))

    @router.get("/v1/models", operation_id="models", tags=["models"])
    async def list_models() -> Response:
        """Lists the models that the service loaded at start-up, with their input columns."""
        return Response(encoded_answer, media_type=JSON.media_type)

    operations = {
        entry.name: (bind_model(models[entry.name], entry.model_id), entry.model_id)
        for entry in answer.models
    }

    async def handle_prediction(route: OperationRoute, request: Request) -> Response:
        name = request.path_params["name"]
        if name not in operations:
            hint = "`GET /v1/models` lists the names." if operations else _NO_MODELS_HINT
            raise NotFoundError("unknown_model", f"No model is named {quote_text(name)}. {hint}")
        operation, model_id = operations[name]
        response = await handle_request(replace(route, operation=operation), admission, request)
        response.headers["Noiseridge-Model-Id"] = model_id  # CSV has no field for it.
        return response

    for route in SERVED_ROUTES:
        add_route(router, route, partial(handle_prediction, route))
