"""The endpoints of the models that are served by name."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace

from fastapi import APIRouter, Request, Response

from noiseridge.api.admission import AdmissionController
from noiseridge.api.openapi import SERVED_ROUTES, OperationRoute
from noiseridge.api.problems import NotFoundError
from noiseridge.api.routes import handle_request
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

    model_ids = {model.name: model.model_id for model in answer.models}
    for route in SERVED_ROUTES:
        endpoint = _make_endpoint(route, admission, models, model_ids)
        router.add_api_route(
            route.path, endpoint, methods=["POST"], **route.build_openapi_arguments()
        )


def _make_endpoint(
    route: OperationRoute,
    admission: AdmissionController,
    models: Mapping[str, Model],
    model_ids: Mapping[str, str],
) -> Callable[[Request], Awaitable[Response]]:
    routes = {
        name: replace(route, operation=bind_model(model, model_ids[name]))
        for name, model in models.items()
    }

    async def handle_post(request: Request) -> Response:
        name = request.path_params["name"]
        if name not in routes:
            hint = "`GET /v1/models` lists the names." if routes else _NO_MODELS_HINT
            raise NotFoundError("unknown_model", f"No model is named {quote_text(name)}. {hint}")
        response = await handle_request(request, routes[name], admission)
        response.headers["Noiseridge-Model-Id"] = model_ids[name]  # CSV has no field for it.
        return response

    return handle_post
