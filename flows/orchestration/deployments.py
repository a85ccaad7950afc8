"""The deployments: those that `serve` runs itself, and those for work pools."""

import os
from collections.abc import Mapping
from typing import Any

from prefect import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.deployments.runner import EntrypointType, RunnerDeployment
from prefect.exceptions import ObjectAlreadyExists
from prefect.workers.process import ProcessWorker

from shapehd.config import Config
from shapehd.flows.orchestration.flow_names import DEPLOYED, flow_named
from shapehd.flows.orchestration.labels import workspace_tag
from shapehd.flows.orchestration.telemetry import ENVIRONMENT
from shapehd.settings.nested import Settings
from shapehd.workspace import Workspace

_PATHS = ("workspace", "meshes", "pix3d", "pascal3d")
_ABSOLUTE = "^[/~]"
"""A relative path would be taken from the server's folder, not the caller's."""


def deployment(
    flow: str, name: str, workspace: Workspace, parameters: Mapping[str, Any], **options: Any
) -> RunnerDeployment:
    """Describe a deployment. Of `parameters`, it takes those that its flow has as defaults."""
    options["tags"] = ["shapehd", workspace_tag(workspace)]
    made = RunnerDeployment.from_flow(
        flow_named(flow), name, entrypoint_type=EntrypointType.MODULE_PATH, **options
    )
    schema = made._parameter_openapi_schema
    given = {"workspace": str(workspace.root), **parameters}
    made.parameters = {k: v for k, v in given.items() if k in schema.properties and v is not None}
    # The server checks each submission against this schema, so it is told all that we know.
    for path in set(_PATHS) & set(schema.properties):
        schema.properties[path].get("anyOf", [schema.properties[path]])[0]["pattern"] = _ABSOLUTE
    settings = _optional(Config.model_json_schema(ref_template="#/definitions/{model}"))
    schema.definitions = (schema.definitions or {}) | settings.pop("$defs") | {"Settings": settings}
    schema.properties["settings"]["anyOf"][0] = {"$ref": "#/definitions/Settings"}
    if benchmarks := schema.properties.get("benchmarks"):
        benchmarks["anyOf"][0]["additionalProperties"]["pattern"] = _ABSOLUTE
    schema.properties["resolved"]["anyOf"][0] = {"type": "object"}  # Only a flow passes it.
    return made


def deploy(
    workspace: Workspace, cpu_pool: str, gpu_pool: str, needs_gpu: bool, defaults: Settings
) -> list[str]:
    """Make the pools if they are new, and a deployment of each flow, named after its pool."""
    template = ProcessWorker.get_default_base_job_template()
    with get_client(sync_client=True) as client:
        for pool in (cpu_pool, gpu_pool):
            try:
                client.create_work_pool(
                    WorkPoolCreate(name=pool, type="process", base_job_template=template)
                )
            except ObjectAlreadyExists:
                continue
    names = []
    parameters: dict[str, Any] = {"train_on": f"train/{gpu_pool}", "needs_gpu": needs_gpu}
    parameters["defaults"] = defaults
    variables = {"env": {name: os.environ.get(name, value) for name, value in ENVIRONMENT.items()}}
    for flow in DEPLOYED:
        pool = gpu_pool if flow == "train" else cpu_pool
        deployment(
            flow, pool, workspace, parameters, work_pool_name=pool, job_variables=variables
        ).apply()
        names.append(f"{flow}/{pool}")
    return names


def _optional(schema: Any) -> Any:
    """Return the schema of changes to settings: none is required, and none is filled in."""
    if isinstance(schema, list):
        return list(map(_optional, schema))
    if not isinstance(schema, dict):
        return schema
    kept = {k: _optional(v) for k, v in schema.items() if k not in ("required", "default")}
    return kept | {"pattern": _ABSOLUTE} if kept.get("format") == "path" else kept
