"""Teams and runs as A2A's cards, tasks and parts."""

import json
from base64 import b64encode
from importlib.metadata import version
from typing import Any

from a2a import types
from a2a.types import TaskState
from a2a.utils.errors import ContentTypeNotSupportedError
from google.protobuf.json_format import MessageToJson

from retinue.config.schema import TeamConfig
from retinue.config.schema.serving import RUN_SCOPE
from retinue.journal.store import RunSummary
from retinue.run.core.result import Result
from retinue.serve.answers import answer_text, describe
from retinue.tools.base import Content

STATES = {
    "queued": TaskState.TASK_STATE_SUBMITTED,
    "running": TaskState.TASK_STATE_WORKING,
    "waiting": TaskState.TASK_STATE_INPUT_REQUIRED,
    "paused": TaskState.TASK_STATE_INPUT_REQUIRED,
    "completed": TaskState.TASK_STATE_COMPLETED,
    "cancelled": TaskState.TASK_STATE_CANCELED,
    "failed": TaskState.TASK_STATE_FAILED,
    "interrupted": TaskState.TASK_STATE_FAILED,
}


def agent_card(config: TeamConfig, url: str) -> types.AgentCard:
    card = types.AgentCard(
        name=config.name,
        description=describe(config),
        version=version("retinue"),
        supported_interfaces=[
            types.AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version=protocol)
            for protocol in ("1.0", "0.3")
        ],
        capabilities=types.AgentCapabilities(streaming=True),
        default_input_modes=["text/plain", "application/json", "image/png", "image/jpeg"],
        default_output_modes=["text/plain", "application/json"],
        skills=[
            types.AgentSkill(
                id=agent.name,
                name=agent.name,
                description=agent.role or agent.name,
                tags=[config.name],
                examples=agent.examples,
            )
            for agent in config.agents
        ],
    )
    if config.serve.authentication:
        card.security_schemes["token"].http_auth_security_scheme.scheme = "bearer"
        card.security_requirements.add().schemes["token"].list.append(RUN_SCOPE)
    return card


def task_of(result: Result, summary: RunSummary) -> types.Task:
    artifacts = [artifact_of(result.output)] if result.status == "completed" else []
    context = summary.session or summary.run_id
    return types.Task(
        id=result.run_id, context_id=context, status=status_of(result, summary), artifacts=artifacts
    )


def status_of(result: Result, summary: RunSummary) -> types.TaskStatus:
    status = types.TaskStatus(state=STATES[result.status])
    if result.status not in ("queued", "running", "completed"):
        status.message.CopyFrom(
            types.Message(
                message_id=f"{result.run_id}-{result.status}-{result.usage.steps}",
                task_id=result.run_id,
                context_id=summary.session or summary.run_id,
                role=types.Role.ROLE_AGENT,
                parts=[types.Part(text=answer_text(result))],
            )
        )
    return status


def artifact_of(output: Any) -> types.Artifact:
    """JSON goes as text, since a data part would turn every whole number into a float."""
    if isinstance(output, str):
        part = types.Part(text=output)
    else:
        part = types.Part(text=json.dumps(output, ensure_ascii=False), media_type="application/json")
    return types.Artifact(artifact_id="answer", parts=[part])


def content_of(message: types.Message) -> Content:
    parts = list(map(_as_content_part, message.parts))
    return "\n".join(part["text"] for part in parts) if all("text" in part for part in parts) else parts


def _as_content_part(part: types.Part) -> dict[str, Any]:
    kind = part.WhichOneof("content")
    if kind in ("text", "data"):
        text = part.text if kind == "text" else MessageToJson(part.data, indent=None, ensure_ascii=False)
        return {"type": "text", "text": text}
    if not part.media_type.startswith("image/"):
        raise ContentTypeNotSupportedError("The team takes text, data and images.")
    url = part.url or f"data:{part.media_type};base64,{b64encode(part.raw).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}
